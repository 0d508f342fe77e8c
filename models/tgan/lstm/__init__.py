"""The published generator of TGANv2, which grows each frame from the state of a ConvLSTM."""
