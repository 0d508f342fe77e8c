"""The one trainer, which every family runs on."""
