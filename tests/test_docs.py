"""The site builds without a broken link, and the manual's examples work as they are written."""

import os
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import xarray as xr

import pipeline
from pipeline.cli.example import TO_TRY
from pipeline.config.section import flag_of
from pipeline.workflow.settings import KNOWN_SETTINGS
from tests import documented
from tests.cluster import require
from tests.documented import PAGES, Example, commands_in, examples_in, run_python
from tests.helpers import ROOT, environment

TUTORIAL, TUTORIAL_PAGE = ROOT / "examples" / "tutorial", ROOT / "docs" / "tutorial.md"
TUTORIAL_DATA = ROOT / ".venvs" / "climate4r"  # .ci/run installs it
FIT = "sim2obs fit --sim historical.nc --obs observed.nc --output model.pt --no-report"
ADJUST = "sim2obs adjust --model model.pt --input historical.nc --output adjusted.nc"

# Sweeps, batches, jobs and several processes have their own tests. Here their flags, settings and inputs are checked.
ONLY_PLANNED = {"tune", "batch", "submit", "TuneSweep", "RunAblations", "--processes", "srun", "torchrun"}
# These install or set something, and are not ours.
NOT_RUN = {"cd", "export", "git", "micromamba", "pip", "source"}


def build_site(source, site):
    flags = ["--quiet", "--fail-on-warning", "--conf-dir", str(ROOT / "docs")]
    run_python(site, "-m", "sphinx", *flags, str(source), str(site))


def test_the_site_builds(tmp_path):
    build_site(ROOT, tmp_path)
    assert 'href="docs/tutorial.html"' in (tmp_path / "index.html").read_text()


def test_the_references_are_those_of_the_code_and_have_every_setting_and_public_name():
    pages = runpy.run_path(str(ROOT / "docs" / "references.py"))["pages"]()
    assert all(path.read_text() == text for path, text in pages.items()), "Run `python docs/references.py`."
    named = set(re.findall(r"^(?:\||###) `(?:sim2obs\.)?([\w.-]+)", "".join(pages.values()), re.MULTILINE))
    wanted = {*map(flag_of, KNOWN_SETTINGS), *pipeline.__all__, "Model.adjust", "Model.save"}
    assert wanted - named == {"__version__", "Model"}


def test_the_build_names_each_kind_of_broken_link(tmp_path, tmp_path_factory):
    (tmp_path / "docs").mkdir()
    (tmp_path / "docs" / "unlisted.md").write_text("# Title")
    links = "[a](docs/no-page.md) [b](docs/unlisted.md#no-heading) [c](#not-here) ![d](no-picture.png) [e](no-file.py)"
    (tmp_path / "README.md").write_text(f"# Title\n\n{links}")
    with pytest.raises(AssertionError) as failure:
        build_site(tmp_path, tmp_path_factory.mktemp("site"))
    for cause in ("no-page", "no-heading", "not-here", "no-picture.png", "no-file.py", "in any toctree"):
        assert cause in str(failure.value)


def check_command(words, folder):
    while re.match(r"\w+=", words[0]):
        words = words[1:]
    planned = ["--dry-run"] if ONLY_PLANNED & set(words) and "--dry-run" not in words else []
    match words:
        case ["sim2obs", "node", *flags]:  # it would listen at the example's address
            check_flags(folder, ["pipeline", "node"], flags)
        case ["sim2obs", *flags]:
            run_python(folder, "-m", "pipeline", *flags, *planned)
        case ["luigi" | "srun" | "torchrun", *_]:
            run_python(folder, "-m", *words[words.index("luigi") :], *planned)
        case ["make", *flags]:
            subprocess.run(["make", "--dry-run", *flags], cwd=ROOT, check=True, capture_output=True)
        case ["python", "-m", module, *flags] if module.startswith("benchmarks."):  # they take up to hours
            check_flags(folder, [module], flags)
        case ["python", "-m", "pytest", path]:
            assert (ROOT / path).exists()
        case ["python", "-m", "tests.release", _]:
            assert (ROOT / "tests" / "release.py").exists()
        case _:
            assert words[0] in NOT_RUN or words[1:3] == ["-m", "venv"], f"If {words} is no command, fence it as text."


def check_flags(folder, program, flags):
    known = re.findall(r"--[\w-]+", run_python(folder, "-m", *program, "--help"))
    assert {flag.partition("=")[0] for flag in flags if flag.startswith("--")} <= set(known)


def check(examples, folder):
    """In their order. The Python blocks come last and run as one script, since one may build on another."""
    for example in examples:
        if example.language == "bash":
            check_command(example.words, folder)
        elif example.language == "yaml":
            name = next(iter(re.findall(r"\A# (\w+\.yaml)", example.text)), "example.yaml")
            (folder / name).write_text(example.text)
            if name == "simulations.yaml":  # no settings: the page's next command reads it
                continue
            task = "TrainSupervised" if "optimizer" in example.text else "TuneSweep"
            check_command(
                ["luigi", "--module", "pipeline", task, "--local-scheduler", "--config", name, "--dry-run"], folder
            )
    if script := "\n".join(example.text for example in examples if example.language == "python"):
        # A preset outranks luigi.cfg, and this one trains for days.
        script = script.replace('config="reference"', 'config="reference,brief.yaml"')
        (folder / "example.py").write_text(documented.BRIEF_FIT + script)
        assert "ERROR" not in run_python(folder, "example.py")  # luigi.build does not raise


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    folder = tmp_path_factory.mktemp("manual")
    documented.write_files(folder)
    check(commands_in(f"{FIT}\n{ADJUST}"), folder)
    (folder / "runs" / "sweeps" / "first").mkdir(parents=True)
    shutil.copy(folder / "model.pt", folder / "runs" / "sweeps" / "first")
    return folder, {path: path.read_bytes() for path in (folder / "model.pt", folder / "adjusted.nc")}


@pytest.fixture
def folder(prepared):
    """Pages share their runs, which saves time, but none sees the outputs of another."""
    folder, made = prepared
    before = set(folder.iterdir())
    yield folder
    for path in set(folder.iterdir()) - before:
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    for path, content in made.items():
        path.write_bytes(content)


WITH_EXAMPLES = [page for page in PAGES if page != TUTORIAL_PAGE and examples_in(page.read_text())]


@pytest.mark.slow
@pytest.mark.parametrize("page", WITH_EXAMPLES, ids=lambda page: page.stem)
def test_the_examples_of_a_page_work(page, folder):
    check(examples_in(page.read_text()), folder)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("example", "cause"),
    [
        (Example("bash", "sim2obs adjust --model model.pt --input absent.nc --output out.nc"), "absent.nc"),
        (Example("bash", "sim2obs tune --sim historical.nc --obs observed.nc --trials 3"), "no flag --trials"),
        (Example("bash", "luigi --module pipeline Report --local-scheduler --epochs none"), "epochs cannot be"),
        (Example("bash", "simtoobs fit"), "no command"),
        (Example("yaml", "varables: tas"), "varables"),
        (Example("python", "import pipeline\npipeline.train()"), "no attribute 'train'"),
    ],
)
def test_a_wrong_example_fails(example, cause, folder):
    with pytest.raises(AssertionError, match=cause):
        check([example], folder)


def test_the_tutorials_script_has_the_commands_of_its_page():
    def ours(examples):
        return [example.words for example in examples if example.words[0] in ("sim2obs", "python")]

    first, page = map(examples_in, TUTORIAL_PAGE.read_text().split("\n## A grid and a scenario\n"))
    assert [example.text for example in first] == ["sim2obs example spain", "cd spain", *TO_TRY]  # see test_example.py
    assert ours(page) == ours(commands_in((TUTORIAL / "run.sh").read_text()))
    (download,) = (example.words for example in page if example.words[0] == "micromamba")
    assert set(download) - {"./climate4r"} <= set((ROOT / ".ci" / "run").read_text().split())


@pytest.mark.slow
def test_the_tutorial_runs_on_its_real_data_and_does_what_its_page_says(tmp_path):
    require(TUTORIAL_DATA.is_dir(), f"the tutorial's data in {TUTORIAL_DATA}: see .ci/run")
    for script in (*TUTORIAL.glob("*.py"), TUTORIAL / "run.sh"):
        shutil.copy(script, tmp_path)
    (tmp_path / "climate4r").symlink_to(TUTORIAL_DATA)
    brief = {"sim2obs": {"resamples": 20, "two_sample_steps": 0}, "cyclegan": {"epochs": 1, "steps_per_epoch": 5}}
    documented.write_brief_settings(tmp_path, brief)
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    done = subprocess.run(
        ["bash", "run.sh"], cwd=tmp_path, env=environment(PATH=path, SCR="runs"), capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert Path(re.findall(r"Report: +(.+)", done.stdout)[0]).exists()
    assert (tmp_path / "iberia.png").exists()

    observed, past, future, raw_past, raw_future = (
        xr.load_dataset(tmp_path / f"{name}.nc").sel(time=slice(None, "1997-03") if is_past else slice(None))
        for name, is_past in [
            ("observed", True),
            ("historical_adjusted", True),
            ("future_adjusted", False),
            ("historical", True),
            ("future", False),
        ]
    )
    assert abs(past["tas"].mean("time") - observed["tg"].mean("time")).mean() < 0.3
    warming, raw_warming = (
        float(b["tas"].mean() - a["tas"].mean()) for a, b in [(past, future), (raw_past, raw_future)]
    )
    assert warming == pytest.approx(raw_warming, abs=0.5)  # the raw mean has the sea in it too
