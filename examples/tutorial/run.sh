#!/usr/bin/env bash
# The second part of docs/tutorial.md. Run it in this folder, once micromamba has put the data into ./climate4r.
set -euo pipefail

python iberia_data.py climate4r

sim2obs inspect historical.nc
sim2obs inspect observed.nc

sim2obs fit --sim historical.nc --obs observed.nc --obs-names '{tas: tg, pr: rr}' --grid obs \
    --holdout-period 1997-12/2002-02 --scenario future.nc --output model.pt

sim2obs adjust --model model.pt --input future.nc --output future_adjusted.nc
sim2obs adjust --model model.pt --input historical.nc --output historical_adjusted.nc

python iberia_picture.py
