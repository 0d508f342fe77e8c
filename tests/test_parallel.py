"""Work in pieces gives the same values however it is shared out, keeps to its budget, and outlasts a kill."""

import logging
import re
import shutil
import threading
import zipfile
from contextlib import suppress
from itertools import count
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

import pipeline
from pipeline.cli import main
from pipeline.config.section import size_in_bytes
from pipeline.datasets import tiling
from pipeline.datasets.io.journal import Journal
from pipeline.models.translation.local import graph
from pipeline.parallel import progress
from pipeline.parallel.scratch import Scratch
from pipeline.parallel.workers import MB, PROGRAM_BYTES, Workers
from pipeline.training import stored_arrays
from tests.cluster import background, wait_for
from tests.continent import HILLS, SEA, TILES, Continent, as_process, assert_alike, finished_pieces
from tests.regions import Region, fitted


@pytest.fixture(scope="module")
def continent(tmp_path_factory):
    return Continent(tmp_path_factory.mktemp("continent"))


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.integers(1, 200), st.integers(1, 1500), st.integers(1, 100_000))
def test_every_cell_is_in_one_tile_and_every_step_in_one_span(rows, columns, steps):
    cells, times = np.zeros((rows, columns), int), np.zeros(steps, int)
    numbers = np.arange(cells.size).reshape(cells.shape)
    for tile in tiling.tiles_of((steps, 2, rows, columns)):
        cells[tile] += 1
        assert cells[tile].size * steps <= tiling.TILE_VALUES
        wide, own = tiling.with_rim(tile, 4, cells.shape)
        assert np.array_equal(numbers[wide][own], numbers[tile])
    for span in tiling.spans_of((steps, 2, rows, columns)):
        times[span] += 1
    assert (cells == 1).all()
    assert (times == 1).all()


def test_each_cell_of_each_tile_loses_its_own_bias_and_keeps_the_signal(continent):
    tas, pr = (continent.adjusted[name].values for name in ("tas", "pr"))
    is_land = np.ones(HILLS.shape, bool)
    is_land[SEA] = False
    assert np.array_equal(np.isfinite(tas + pr), np.broadcast_to(is_land, tas.shape))
    assert np.nanmax(np.abs(tas.mean(axis=0) - 286 - HILLS)) < 1.2
    for tile in (tile for tile in TILES if is_land[tile].any()):
        own = np.s_[:, *tile]
        assert np.nanmean(tas[own] - HILLS[tile]) == pytest.approx(286, abs=0.1)
        assert np.nanmean(pr[own]) == pytest.approx(0.4 * 6, rel=0.05)
        assert (pr[own] > 0).sum() / np.isfinite(pr[own]).sum() == pytest.approx(0.4, abs=0.02)


@pytest.mark.parametrize("smooth_cells", [0, 2])
def test_no_value_depends_on_the_tiles(tmp_path, monkeypatch, smooth_cells):
    sim, obs = (
        r.fields(tas=283 + r.weather(), pr=r.rain(wet, 4))
        for r, wet in ((Region(0, 3, (9, 11)), 0.3), (Region(1, 3, (9, 11)), 0.6))
    )
    fine = {"lat": sim.lat.copy(data=sim.lat / 4), "lon": sim.lon.copy(data=sim.lon / 4)}
    sim, obs = sim.assign_coords(fine), obs.assign_coords(fine)
    at_once = fitted(tmp_path / "one", sim, obs, smooth_cells=smooth_cells).adjust(sim)
    monkeypatch.setattr(tiling, "TILE_VALUES", 1)
    assert_alike(fitted(tmp_path / "nine", sim, obs, smooth_cells=smooth_cells).adjust(sim), at_once, atol=1e-3)


def test_the_values_are_the_same_for_any_threads_budget_and_chunks(continent, tmp_path):
    model = continent.fit(tmp_path / "model.pt", "--threads=3")
    future = xr.load_dataset(continent.folder / "future.nc")
    future.to_netcdf(tmp_path / "columns.nc", encoding={name: {"chunksizes": (700, 5, 9)} for name in future})
    flags = f"--model={model}", f"--input={tmp_path}/columns.nc", "--threads=4", "--limit-memory=1100M"
    assert_alike(continent.adjust(tmp_path / "shared.nc", *flags), continent.adjusted)
    assert not list(tmp_path.rglob("*.pieces"))


def test_a_lazy_input_that_threads_cannot_hold_goes_through_files(continent, monkeypatch):
    monkeypatch.setattr(graph, "HELD_COPIES", 10**9)
    lazy = pipeline.load(continent.model).adjust(xr.open_dataset(continent.folder / "future.nc"), lazy=True)
    assert lazy["tas"].data.numblocks[1:] == (1, 1)
    assert_alike(lazy.compute(), continent.adjusted)


def test_a_lazy_result_is_a_graph_over_tiles_that_writes_no_files(continent, monkeypatch):
    future = xr.load_dataset(continent.folder / "future.nc").isel(lat=slice(None, None, -1))
    monkeypatch.setattr(Scratch, "__init__", None)
    lazy = pipeline.load(continent.model).adjust(future.chunk(time=333, lon=40), lazy=True)
    assert lazy["tas"].data.numblocks == (1, 2, 3)
    assert_alike(lazy.compute().sortby("lat"), continent.adjusted)


@pytest.mark.parametrize("by_place", ["yes", "no"])
def test_a_network_gives_the_same_values_in_any_spans(continent, tmp_path, monkeypatch, by_place):
    model = continent.small_network(tmp_path, by_place=by_place)
    flags = f"--model={model}", f"--input={tmp_path}/sim.nc"
    at_once = continent.adjust(tmp_path / "at-once.nc", *flags, "--threads=1")
    monkeypatch.setattr(tiling, "SPAN_VALUES", 1)
    in_spans = continent.adjust(tmp_path / "in-spans.nc", *flags, "--threads=2")
    assert_alike(in_spans, at_once, rtol=1e-5, atol=2e-3)
    lazy = pipeline.load(model).adjust(xr.open_dataset(tmp_path / "sim.nc"), lazy=True, members=2)
    assert_alike(lazy.compute().isel(member=0, drop=True), at_once, rtol=1e-5, atol=2e-3)


@pytest.mark.parametrize(("threads", "spare", "expected"), [(3, 10_000, 3), (3, 250, 2), (3, 100, 1), (2, 10_000, 2)])
def test_as_many_pieces_are_at_work_as_the_threads_and_the_budget_allow(threads, spare, expected):
    together, seen = threading.Barrier(expected, timeout=60), set()

    def work(factor, item):
        seen.add(threading.get_ident())
        together.wait()
        return factor * item

    assert Workers(threads, PROGRAM_BYTES + spare * MB).map("", work, 2, range(6), 100 * MB) == [0, 2, 4, 6, 8, 10]
    assert len(seen) == expected


def test_a_budget_that_is_too_small_names_one_that_will_do(continent, tmp_path, capsys):
    output = tmp_path / "out.nc"
    assert main(continent.adjusting(output, "--limit-memory=0.5G")) != 0
    (enough,) = re.findall(r"512 MB is too small .* --limit-memory (\d+M) or more", capsys.readouterr().err)
    assert not list(tmp_path.iterdir())
    assert_alike(continent.adjust(output, f"--limit-memory={enough}"), continent.adjusted)


def test_sizes_as_people_type_them(continent, tmp_path, capsys):
    assert {size_in_bytes(size) for size in ("1.5G", "1536M", "1536 mb", "1.5GiB", "1.5 g")} == {1536 * MB}
    assert main(continent.adjusting(tmp_path / "out.nc", "--limit-memory=8")) != 0
    assert "as in 8G" in capsys.readouterr().err


def test_a_log_is_told_the_time_left(caplog, monkeypatch):
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=count(0, 60).__next__))
    with caplog.at_level(logging.INFO, "pipeline"):
        Workers(1).map("Adjusting", max, 0, range(4), 0)
    assert caplog.messages[0] == "Adjusting: 25% (about 3 min left)"


def test_one_bar_spans_all_stages_and_members(continent, tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(progress, "LONGEST_SILENCE", 0)
    with caplog.at_level(logging.INFO, "pipeline"):
        continent.adjust(tmp_path / "out.nc", "--members=2")
    titles, shares = zip(*re.findall(r"(\w+): (\d+)% \(about", "\n".join(caplog.messages)), strict=True)
    assert set(titles) == {"Adjusting"}
    assert list(map(int, shares)) == sorted(map(int, shares))
    assert 90 < int(shares[-1]) < 100


@pytest.mark.parametrize("suffix", ["nc", "zarr"])
@pytest.mark.parametrize("is_damaged", [False, True])
def test_writing_goes_on_with_one_member_on_disk(continent, tmp_path, monkeypatch, caplog, suffix, is_damaged):
    output, written, add = tmp_path / f"out.{suffix}", [], Journal.add

    def add_or_stop(journal, number, values):
        assert len({piece.parent for piece in finished_pieces(output)}) == 1
        add(journal, number, values)
        written.append(number)
        if len(written) == 9:  # in the second member, of six blocks each
            raise KeyboardInterrupt

    monkeypatch.setattr(Journal, "add", add_or_stop)
    arguments = continent.adjusting(output, "--members=2")
    with suppress(KeyboardInterrupt):
        main(arguments)
    (draft,) = tmp_path.glob(f".*.pieces/*/*/output/0.{suffix}")
    if is_damaged:
        with (draft if suffix == "nc" else min(draft.glob("tas/0*"))).open("r+b") as file:
            file.seek(file.seek(0, 2) // 3)
            file.write(bytes(4096))
    assert main(arguments) == 0
    assert ("written anew" in caplog.text) == is_damaged
    assert (len(written) == len(set(written))) != is_damaged
    found = xr.load_dataset(output)
    assert_alike(found.isel(member=0, drop=True), continent.adjusted)
    assert_alike(found["tas"].isel(member=1, drop=True), continent.adjusted["tas"])


def test_a_killed_adjustment_goes_on_from_its_whole_pieces(continent, tmp_path):
    arguments = continent.adjusting(output := tmp_path / "out.nc", "--members=3", "--threads=1")
    with background(as_process(arguments), tmp_path) as process:
        wait_for(lambda: len(finished_pieces(output)) >= 3, process=process)
        process.kill()
    assert not output.exists()
    damaged, *whole = finished_pieces(output, "result-0")
    with damaged.open("r+b") as file:
        file.write(bytes(4096))
    with background(as_process(arguments), tmp_path) as process:
        assert f"Adjusting: {len(whole)} of 6 pieces were finished before" in process.finish()
    assert_alike(xr.load_dataset(output).isel(member=0, drop=True), continent.adjusted)
    assert not list(tmp_path.glob(".*"))


def test_pieces_of_another_input_are_never_taken(continent, tmp_path):
    given = shutil.copy(continent.folder / "sim.nc", tmp_path / "given.nc")
    arguments = continent.adjusting(output := tmp_path / "out.nc", f"--input={given}", "--threads=1")
    with background(as_process(arguments), tmp_path) as process:
        wait_for(lambda: finished_pieces(output, "input"), process=process)
        process.kill()
    shutil.copy(continent.folder / "future.nc", given)
    assert main(arguments) == 0
    continent.assert_as_alone(output)


def test_a_large_model_is_read_tile_by_tile(continent, tmp_path, monkeypatch):
    monkeypatch.setattr(stored_arrays, "HELD_BYTES", 0)
    with zipfile.ZipFile(path := shutil.copy(continent.model, tmp_path)) as archive:
        sheets = [each for each in archive.infolist() if "/sheets/" in each.filename]
    assert len(sheets) % 5 == 0  # the sea has none
    assert sum(each.file_size for each in sheets) > 0.95 * continent.model.stat().st_size
    assert torch.load(path, weights_only=True)["kind"] == "model file"
    with open(path, "r+b") as file:
        for sheet in sheets[4::5]:  # of the last tile
            file.seek(sheet.header_offset + 5000)
            file.write(bytes(100))
    model, future = pipeline.load(path), xr.load_dataset(continent.folder / "future.nc")
    assert model.adjust(future.isel(lat=slice(8), lon=slice(8)))["tas"].notnull().all()
    with pytest.raises(pipeline.DataError, match="model file is damaged"):
        model.adjust(future)
