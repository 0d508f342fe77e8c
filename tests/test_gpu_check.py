"""The command that checks a GPU, as far as it runs without one."""

import numpy as np
import pytest
import torch

from benchmarks import gpu_check
from pipeline.models.families import FAMILIES


def test_without_a_gpu_it_says_so_and_fails(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(SystemExit, match="sees no GPU"):
        gpu_check.main([])


def test_it_knows_every_family_and_goes_on_after_a_failing_row(monkeypatch, capsys):
    assert {case["family"] for case in gpu_check.CASES.values()} == set(FAMILIES)
    monkeypatch.setattr(gpu_check, "alone", lambda check, *arguments: check(*arguments))
    monkeypatch.setattr(gpu_check, "YEARS", 1)
    monkeypatch.setitem(gpu_check.VARIANTS, "fp16", {"precision": "fp7"})
    monkeypatch.setitem(gpu_check.VARIANTS, "fp32", {"width": 4, "valid_iters": 1, "threads": 1})
    with pytest.raises(SystemExit, match="1 of 2 rows failed"):
        gpu_check.main(["--device=cpu", "--steps=2", "--cases", "supervised", "--variants", "fp16", "fp32"])
    failed, passed = ([cell.strip() for cell in row.split("|")] for row in capsys.readouterr().out.splitlines()[-2:])
    assert failed[-1].startswith("FAILED: ConfigError")
    assert (passed[:2], passed[-2:]) == (["supervised", "fp32"], ["0.0%", "ok"])


def test_values_that_differ_or_are_not_finite_are_off():
    expected = np.arange(4.0)
    assert gpu_check.share_off([expected, expected + np.array([1e-4, 0, 1, np.nan])], [expected] * 2) == 0.5
