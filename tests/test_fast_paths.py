"""Each fast path computes what the plain one does. Those for a GPU also run on the CPU, where they can."""

from concurrent.futures import ThreadPoolExecutor
from itertools import combinations

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from benchmarks import plain
from benchmarks.steps import REFERENCE, stepper
from pipeline import EvaluateJSD, TrainCycleGAN, TrainFrameModel, TrainSupervised, TrainTGAN
from pipeline.datasets import patches
from pipeline.datasets.interpolation import Interpolation
from pipeline.datasets.marginals import SCORES, Marginals
from pipeline.datasets.store import Store
from pipeline.evaluation.records import read_record
from pipeline.metrics.histograms import all_counts
from pipeline.metrics.spectra import ring_power
from pipeline.models.shared.layers import Dropout
from pipeline.training.lanes import InTurn, SideBySide
from pipeline.training.patch_pool import PatchPool, Rotation
from pipeline.training.recipe import Setup
from tests.devices import DEVICES, needs_gpu
from tests.helpers import TINY, TINY_DATA, TINY_FRAMES, TINY_SUPERVISED, TINY_TGAN, build


@pytest.mark.parametrize("seed", range(12))
def test_interpolation_by_table_is_numpys(seed):
    rng = np.random.default_rng(seed)
    draw = [
        rng.normal,
        lambda size: rng.gamma(0.1, size=size),
        lambda size: 290 + rng.normal(size=size),
        lambda size: -rng.lognormal(0, 15, size),
    ][seed % 4]
    knots = np.unique(np.r_[draw(size=[1, 30, 2000][seed % 3]), [0] * (seed % 2)].astype("f4"))
    results = np.sort(rng.normal(size=len(knots))).astype("f4")
    values = np.r_[draw(size=50_000), -0.0, np.inf, -np.inf, np.nan].astype("f4")
    interpolation = Interpolation(knots, results)
    wide = np.abs(values) > 1e-30  # nearer to zero, a slope may not fit a float32
    np.testing.assert_allclose(interpolation(values)[wide], np.interp(values, knots, results)[wide], atol=1e-5)
    np.testing.assert_array_equal(interpolation(knots), results)
    assert np.isnan(interpolation(values)[-1])
    assert interpolation(values)[-4] == interpolation(np.zeros(1))[0]


def test_quantile_tables_give_the_same_on_any_number_of_threads():
    rng = np.random.default_rng(0)
    marginals, scores = Marginals.fit(rng.normal(size=(100_000, 3))), rng.normal(size=(100_000, 3)).astype("f4")
    expected = np.stack([np.interp(scores[:, c], SCORES, marginals.quantiles[c]) for c in range(3)], axis=1)
    before = torch.get_num_threads()
    for threads in (1, 3):
        torch.set_num_threads(threads)
        np.testing.assert_allclose(
            marginals.from_scores(scores)[np.abs(scores) < 2], expected[np.abs(scores) < 2], atol=1e-5
        )
    torch.set_num_threads(before)


@pytest.mark.parametrize("device", [None, *DEVICES])
def test_one_binning_gives_numpys_histograms_and_spectra(device):
    unit = np.random.default_rng(0).beta(0.5, 0.5, (3, 3, 8, 8)).astype("f4")
    unit[0, 0, :2], unit[1, 1, 0], unit[2, :, 0] = np.nan, 1, 0
    counts, rows = all_counts(unit, device), unit.swapaxes(0, 1).reshape(3, -1)
    np.testing.assert_array_equal(counts["marginal"], [np.histogram(row, 100, (0, 1))[0] for row in rows])
    for name, bins in (("joint", 32), ("emd", 14)):
        np.testing.assert_array_equal(
            counts[name], [np.histogram2d(x, y, bins, [(0, 1)] * 2)[0] for x, y in combinations(rows, 2)]
        )
    np.testing.assert_allclose(ring_power(unit, 8, device)[0], ring_power(unit, 8)[0])


def test_dropout_keeps_the_mean_and_draws_each_value_afresh():
    torch.manual_seed(0)
    dropout, ones = Dropout(0.1), torch.ones(4, 6, 50, 50)
    first, second = dropout(ones), dropout(ones)
    assert first.unique().tolist() == pytest.approx([0, 1 / 0.9])
    assert first.mean().item() == pytest.approx(1, abs=0.01)
    for other in (second, first.roll(1, 0), first.roll(1, 1), first.roll(1, 3)):
        assert abs(np.corrcoef(first.flatten(), other.flatten())[0, 1]) < 0.02
    assert torch.equal(dropout.eval()(ones), ones)


@pytest.mark.parametrize("device", DEVICES)
def test_the_reference_recipe_has_the_loss_and_gradients_of_plain_pytorch(tmp_path, device):
    with stepper(**REFERENCE, folder=tmp_path, scene_steps=8, drop=0, water_path_lambda=0, device=device) as ours:
        recipe = ours.recipe
        batch = recipe.batches.draw(np.random.default_rng(0), 2)
    theirs = plain.Training(2, torch.device(device))
    theirs.fields = torch.stack([batch.fields["sim"], batch.fields["obs"]])
    networks = [*recipe.generators.values(), recipe.critics["obs"], recipe.critics["sim"]]
    pairs = []
    for network, twin in zip(networks, [*theirs.generators, *theirs.critics], strict=True):
        unmatched = list(twin.parameters())
        blocks = [getattr(network, name) for name in ("first", "second") if hasattr(network, name)]
        layers = [layer for block in blocks for layer in (block.spreading, block.mixing, block.rest)]
        ordered = [p for layer in ([*layers, network.last] if blocks else [network]) for p in layer.parameters()]
        pairs += zip(ordered, unmatched, strict=True)
    for own, twin in pairs:
        twin.data = own.data.clone()
    for generator in theirs.generators:
        generator.dropout.p = 0
    translations = recipe.objective.translate(batch, recipe.generators, False)
    loss = sum(part()[0] for part in recipe.objective.of_each_direction(batch, translations, False, 0))
    expected = theirs.generator_loss([g(fields) for g, fields in zip(theirs.generators, theirs.fields, strict=True)])
    (loss + expected).backward()
    torch.testing.assert_close(loss, expected, rtol=1e-3, atol=1e-3)
    found, wanted = (torch.cat([parameter.grad.flatten() for parameter in side]) for side in zip(*pairs, strict=True))
    assert (found - wanted).norm() < (0.05 if device == "cuda" else 2e-3) * wanted.norm()


@pytest.fixture(scope="module")
def split(tmp_path_factory):
    task = TrainCycleGAN(folder=tmp_path_factory.mktemp("work"), scene_steps=8, scene_size=100, variables="tsurf,lwp")
    with Store(build(task.data).store_path) as store:
        yield store.source("sim", "train")


def values_of(fields):
    return fields.values


@pytest.mark.parametrize("device", DEVICES)
def test_gathered_patches_are_windows_in_each_orientation(split, device):
    pool, places = (
        PatchPool(split, 8, 2, values_of, 2, torch.device(device), None, 0),
        np.random.default_rng(0).random((8, 3)),
    )
    places[0] = 0
    windows = patches.Patches(split, (8, 8), 2, values_of).at(places)
    expected = [
        np.rot90(window[..., ::-1] if n > 3 else window, n % 4, axes=(1, 2)) for n, window in enumerate(windows)
    ]
    np.testing.assert_array_equal(pool.gather(pool.corners(places), np.arange(8)).cpu(), expected)


def test_a_rotating_pool_follows_from_the_step_and_reaches_every_map(split, monkeypatch):
    monkeypatch.setattr(patches, "RESIDENT_BYTES", 150_000)

    def drawn(steps):
        pool = PatchPool(split, 8, 2, values_of, 2, torch.device("cpu"), Rotation((0,), 400), 0)
        for step in steps:
            pool.advance(step)
            yield pool.gather(pool.corners(np.random.default_rng(step).random((5, 3))), np.zeros(5, int)).numpy()

    series = list(drawn(range(30)))
    np.testing.assert_array_equal(list(drawn([17, 18])), series[17:19])
    maps = split.read(0, split.shape[0]).values[:, 0]
    centres = np.concatenate(series)[:, 0, 5, 5:7]
    found = [np.flatnonzero(((maps[..., :-1] == a) & (maps[..., 1:] == b)).any(axis=(1, 2))) for a, b in centres]
    assert {step for (step,) in found} == set(range(len(maps)))


def test_training_from_a_rotating_pool_resumes_exactly(tmp_path, monkeypatch):
    monkeypatch.setattr(patches, "RESIDENT_BYTES", 150_000)
    settings = TINY | {"batch_size": 16}
    straight = build(TrainCycleGAN(**settings, folder=tmp_path / "a"))
    build(TrainCycleGAN(**settings, folder=tmp_path / "b", until_epoch=1))
    assert (
        build(TrainCycleGAN(**settings, folder=tmp_path / "b")).model_path.read_bytes()
        == straight.model_path.read_bytes()
    )


@pytest.fixture
def two_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


def test_jobs_side_by_side_halve_the_threads_and_keep_the_callers_mode(two_threads):
    lanes = SideBySide()
    with torch.no_grad():
        assert lanes.run([torch.get_num_threads, torch.is_grad_enabled]) == [1, False]
    assert lanes.run([torch.is_grad_enabled, torch.get_num_threads]) == [True, 1]
    with ThreadPoolExecutor(1) as later:
        assert torch.get_num_threads() == later.submit(torch.get_num_threads).result() == 2
    with pytest.raises(ZeroDivisionError):
        lanes.run([int, lambda: 1 / 0])


@pytest.mark.parametrize("settings", [{}, {"n_critic": 2, "reg": True, "critic": "strided", "difference": "cells"}])
def test_directions_side_by_side_learn_the_same_whichever_is_first(tmp_path, monkeypatch, two_threads, settings):
    def learned(threads):
        torch.manual_seed(0)
        with stepper(**TINY | settings | {"threads": threads}, folder=tmp_path) as ours:
            assert type(ours.recipe.lanes) is (SideBySide if threads == 2 else InTurn)
            statistics = [ours.step(step) for step in range(4)]
        return statistics, [group.network.state_dict() for group in ours.recipe.groups.values()]

    in_turn, together = learned(1), learned(2)
    torch.testing.assert_close(together, in_turn, rtol=1e-3, atol=1e-4)
    run = SideBySide.run

    def second_first(lanes, jobs):
        second = run(lanes, [int, jobs[1]])[1]
        return [run(lanes, [jobs[0], int])[0], second]

    monkeypatch.setattr(SideBySide, "run", second_first)
    torch.testing.assert_close(learned(2), together, rtol=0, atol=0)


class Operations(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.seen = set()

    def __torch_dispatch__(self, operation, types, arguments=(), settings=None):
        self.seen.add(operation.overloadpacket.__name__)
        return operation(*arguments, **settings or {})


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("settings", [{}, REFERENCE | {"drop": 0, "gradient_penalty_mode": "gulrajani"}])
def test_a_step_never_waits_for_the_device(tmp_path, device, settings):
    with stepper(**settings | TINY, folder=tmp_path, device=device) as ours:
        ours.step(0)
        if device == "cuda":
            torch.cuda.set_sync_debug_mode("error")
        try:
            with Operations() as operations:
                for step in (1, 10):
                    ours.step(step)
        finally:
            if device == "cuda":
                torch.cuda.set_sync_debug_mode("default")
    assert "convolution_backward" in operations.seen
    assert not operations.seen & {"_local_scalar_dense", "nonzero", "masked_select", "index", "equal"}


@pytest.mark.parametrize(
    ("trainer", "settings", "weights"),
    [(TrainCycleGAN, TINY, "generators"), (TrainSupervised, TINY_SUPERVISED | {"valid_iters": 0}, "network")],
)
def test_compiled_networks_train_as_eager_ones_do(tmp_path, trainer, settings, weights):
    graphs = []

    def backend(graph, _):
        graphs.append(graph)
        return graph

    with torch.compiler.set_stance(force_backend=backend):  # real code generation takes a minute
        eager, compiled = (build(trainer(**settings, folder=tmp_path / str(on), compile=on)) for on in (False, True))
    assert graphs
    torch.testing.assert_close(*(torch.load(task.model_path)[weights] for task in (eager, compiled)))


def test_a_gpu_is_not_asked_for_cuda_graphs(monkeypatch):
    from torch._inductor import compile_fx, config

    asked = []

    def compile_graph(graph, _, config_patches, **others):
        asked.append(config_patches.get("triton.cudagraphs", config.triton.cudagraphs))
        return graph

    monkeypatch.setattr(compile_fx, "compile_fx", compile_graph)
    network = Dropout(0.5)
    Setup(store=None, device=torch.device("cuda"), compile=True).speed_up(network)
    network(torch.ones(1, 2, 4, 4))
    assert set(asked) == {False}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("task", "settings", "weights"),
    [
        (
            TrainFrameModel,
            TINY_FRAMES | {"blocks": 2, "micro_batch": 2, "teacher_forcing": 0, "dropout": 0},
            "transformer",
        ),
        (TrainTGAN, TINY_TGAN | {"n_critic": 2}, "generator"),
    ],
)
def test_compiled_blocks_that_are_chained_train_as_eager_ones_do(tmp_path, device, task, settings, weights):
    with torch.compiler.set_stance(force_backend="eager" if device == "cpu" else None):
        runs = [build(task(**settings, folder=tmp_path / str(on), compile=on, device=device)) for on in (False, True)]
    torch.testing.assert_close(*(torch.load(run.model_path)[weights] for run in runs), atol=1e-3, rtol=1e-3)


@needs_gpu
@pytest.mark.parametrize("settings", [{}, {"precision": "bf16"}, {"precision": "fp16"}, {"compile": True}])
def test_a_model_trained_on_a_gpu_scores_alike_there_and_on_the_cpu(tmp_path, settings):
    scores = []
    for device in ("cuda", "cpu"):
        task = EvaluateJSD(**TINY_DATA, **settings, epochs=1, steps_per_epoch=50, folder=tmp_path, device=device)
        scores.append(read_record(build(task).metrics_path)["score"])
        task.metrics_path.unlink()
    assert scores[0] == pytest.approx(scores[1], abs=0.01)
