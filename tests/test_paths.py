"""Paths as people have them. The properties are tried on seeded random names and trees."""

import glob
import os
import tempfile
from contextlib import chdir, contextmanager
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pipeline import ApplyModel, ConfigError, DataError, FitQuantileMapping
from pipeline.config.data import DataConfig
from pipeline.datasets.identity import find_files, stamps
from pipeline.files import atomic, digest, remove_partials
from pipeline.folders import matches
from tests.fields import apply, fit, load, maps, save
from tests.helpers import build

names = st.text("ab[]?*!-. ,'\"#%{}é~\n", min_size=1, max_size=6).filter(lambda name: name not in (".", ".."))
folders = st.lists(st.sampled_from(["a", "b", "c2", ".d"]), max_size=3).map(lambda parts: Path(*parts))
trees = st.lists(st.builds(Path.joinpath, folders, st.sampled_from(["x.nc", "y.nc", ".z.nc", "t.txt"])), min_size=1)
links = st.lists(st.tuples(folders, folders), max_size=4)


@contextmanager
def tree_of(files, links=()):
    with tempfile.TemporaryDirectory() as name:
        for path in (Path(name, file) for file in files):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch()
        for index, (folder, goal) in enumerate(links):
            for each in (folder, goal):
                Path(name, each).mkdir(parents=True, exist_ok=True)
            Path(name, folder, f"link{index}").symlink_to(Path(name, goal))
        yield Path(name).resolve()


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return fit(tmp_path_factory.mktemp("model"), maps(steps=20), maps(steps=20, seed=1))


@given(st.lists(names, min_size=2, max_size=4, unique=True), st.sampled_from(["*.nc", "**/?.nc", "[x].nc", "x.nc"]))
def test_a_relative_pattern_finds_the_current_folders_files_whatever_its_name(siblings, pattern):
    with tree_of(Path(name, "x.nc") for name in siblings) as root, chdir(root / siblings[0]):
        config = DataConfig.parse({"sim": [pattern]})
        recorded = DataConfig.parse(config.plain())
        assert find_files(config.sim, "--sim") == find_files(recorded.sim, "--sim") == [root / siblings[0] / "x.nc"]


@pytest.mark.parametrize("name", ["run[1]", "run?", "run*", "run$HOME", "run$UNSET"])
def test_a_task_in_a_folder_whose_name_looks_like_a_pattern(tmp_path, monkeypatch, name):
    for folder in (name, "run1"):
        save(maps(), tmp_path / folder / "a.nc")
    monkeypatch.chdir(tmp_path / name)
    assert build(FitQuantileMapping(sim="*.nc", obs="*.nc", folder="work")).data_files == [tmp_path / name / "a.nc"]


@given(trees, st.lists(st.sampled_from(["*", "**", "a", "?", "[ab]", ".*", "*.nc", "x.nc"]), min_size=1, max_size=3))
def test_patterns_find_what_glob_does_so_that_runs_keep_their_names(files, parts):
    with tree_of(files) as root:
        pattern = root.joinpath(*parts)
        expected = [Path(found) for found in glob.glob(str(pattern), recursive=True) if os.path.exists(found)]
        assert matches(pattern) == expected


@given(trees, links, st.sampled_from([".", "**/*.nc"]))
def test_links_in_circles_give_each_file_once(files, links, pattern):
    with tree_of([*files, "a/a/a/sure.nc"], links) as root:
        found = [path.resolve() for path in find_files([root / pattern], "--sim")]
        assert len(found) == len(set(found))
        assert set(found) <= set(root.rglob("[!.]*.nc"))
        assert pattern == "." or root / "a/a/a/sure.nc" in found


@pytest.mark.parametrize("pattern", ["in", "in/**/*.nc"])
def test_links_to_a_parent_do_not_bring_in_its_files(pattern):
    with tree_of(["in/2001/a.nc", "beside.nc"], [("in", "."), ("in", "."), ("in", "in"), ("in/2001", ".")]) as root:
        assert find_files([root / pattern], "--input") == [root / "in/2001/a.nc"]


def test_a_link_that_leads_nowhere_is_named(tmp_path):
    (tmp_path / "a.nc").symlink_to("gone.nc")
    with pytest.raises(DataError, match=r"a\.nc does not exist\. It is a link to gone\.nc"):
        find_files([tmp_path], "--input")


def test_the_stamp_of_a_file_is_that_of_0_1_0():
    with tree_of(["a.nc"]) as root:
        os.utime(root / "a.nc", ns=(1, 2))
        assert stamps(find_files([root], "--sim")) == digest([(f"{root}/a.nc", 0, 2)])


@pytest.mark.parametrize("name", ["adapted_v1.2/", "adapted_v1.2", "adapted.final/"])
def test_a_folder_may_have_a_dot_in_its_name(model, tmp_path, name):
    apply(model, save(maps(), tmp_path / "a.nc"), f"{tmp_path}/{name}")
    assert (tmp_path / name / "a.nc").is_file()


def test_another_suffix_says_how_to_ask_for_a_folder(model, tmp_path):
    with pytest.raises(ConfigError, match="in a slash for a folder"):
        apply(model, save(maps(), tmp_path / "a.nc"), tmp_path / "adapted.final")


@pytest.mark.parametrize("output", ["tree/adapted", "tree/adapted.nc", "tree", "tree/2001/adapted.nc"])
@pytest.mark.parametrize("inputs", ["tree", "tree/*", "tree/**/*.nc"])
def test_an_output_among_the_inputs_is_never_taken_for_one(model, tmp_path, inputs, output):
    sources = [save(maps(start=6 * index), tmp_path / "tree" / f"200{index}" / f"{index}.nc") for index in (0, 1)]
    for seed, has_worked in ((0, True), (0, False), (1, True)):
        task = apply(model, tmp_path / inputs, tmp_path / output, noise_seed=seed)
        assert (task.outputs.inputs, task.has_worked) == (sources, has_worked)


def test_a_folder_of_outputs_is_not_learned_from_unless_it_is_all_there_is(model, tmp_path):
    source = save(maps(), tmp_path / "tree" / "2001" / "a.nc")
    apply(model, source, tmp_path / "tree" / "adapted" / "first")
    assert find_files([tmp_path / "tree"], "--sim") == [source]
    assert find_files([tmp_path / "tree" / "adapted"], "--sim") == [tmp_path / "tree/adapted/first/a.nc"]


@settings(max_examples=20)
@given(names, names)
def test_any_name_serves_for_an_input_and_an_output(model, source, output):
    with tree_of([]) as root:
        save(maps(), root / "plain.nc").rename(path := root / f"in{source}.nc")
        files = {"model": model, "input_path": str(path), "output_path": f"{root}/out{output}/", "threads": 1}
        (written,) = build(ApplyModel(**files)).outputs.written()
        assert written == root / f"out{output}" / path.name
        assert ApplyModel(**files).complete()
        assert load(written.rename(root / "plain.nc")).sizes["time"] == 6


@given(st.lists(names.map("a{}.nc".format), min_size=2, max_size=2, unique=True))
def test_tidying_up_removes_a_files_own_leftovers_and_no_others(pair):
    with tree_of([]) as root, atomic(root / pair[0]) as first, atomic(root / pair[1]) as second:
        first.touch(), second.touch()
        remove_partials([root / pair[0]])
        assert (first.exists(), second.exists()) == (False, True)
        first.touch()
