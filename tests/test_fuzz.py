"""Whatever is typed, our parsers give a value that can be used or a ConfigError. The examples are seeded."""

import json
from contextlib import suppress
from datetime import date

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import pipeline
from pipeline import ConfigError
from pipeline.config.data import DataConfig, period_limits
from pipeline.config.layers import assignment_layer, merge
from pipeline.config.physics import PhysicsConfig
from pipeline.config.section import seconds
from pipeline.config.yaml_text import dump_yaml, parse_yaml
from pipeline.datasets.rules import resolve_physics
from pipeline.datasets.store import Store
from pipeline.models.cyclegan.config import CycleGANConfig
from pipeline.models.families import FAMILIES
from pipeline.tuning.space import Choice, parse_space
from pipeline.workflow.settings import KNOWN_SETTINGS
from tests.helpers import TINY_DATA, build

NUMBERS = "0 1 2 3 7 -1 0.1 0.5 0.99999 1e-4 1e-320 1e18 1e308 -1e308"
ODD_NUMBERS = "1e999 nan inf 99999999999999999999 ² ٣ 2001 2001-06 1-3 90s 2:00:00"
SYNTAX = "true no null ~ cwp lwp auto low high é [ ] { } , : = . / - ' \" &a *a << ! # $UNSET \\U99999999"
WORDS = [*f"{NUMBERS} {ODD_NUMBERS} {SYNTAX}".split(), " ", "\n", "\0", ": ", "\udcff", '"\\U99999999"']
words = st.sampled_from(WORDS)
texts = st.one_of(words, st.lists(words, max_size=8).map("".join))
values = st.recursive(
    st.one_of(texts, st.none(), st.booleans(), st.integers(), st.floats()),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(words, inner, max_size=3),
    max_leaves=4,
)
SECTIONS = list(
    dict.fromkeys(
        section for task in map(vars(pipeline).get, pipeline.__all__) for section in getattr(task, "sections", ())
    )
)
settings_by_name = st.sampled_from([(section, name) for section in SECTIONS for name in section.model_fields])


@pytest.mark.parametrize("section", SECTIONS, ids=lambda section: section.__name__)
def test_every_setting_takes_or_refuses_every_word_and_what_it_takes_survives_a_config_file(section):
    for name in section.model_fields:
        for word in WORDS:
            check_setting(section, name, word)


@given(settings_by_name, values)
def test_any_value_of_any_setting(setting, value):
    check_setting(*setting, value)


def check_setting(section, name, value):
    try:
        parsed = section.parse({name: value})
    except ConfigError:
        return
    again = section.parse(parse_yaml(dump_yaml(parsed.plain()), "config.yaml"))
    is_space = name in {"space", "by_place_space"}  # which gets its types later
    assert is_space or again.hashed() == parsed.hashed(), (name, value)


@given(st.lists(st.tuples(st.sampled_from(["lr", "sums", "sums.a", "space.lr", "sim", "a", ".", ""]), texts)))
def test_any_set_is_merged_or_refused(assignments):
    with suppress(ConfigError):
        merged = merge([assignment_layer(" ".join(map("=".join, assignments)))], KNOWN_SETTINGS)
        assert merged.values.keys() == merged.origins.keys() <= KNOWN_SETTINGS.keys()


plain = st.text("abc019.-/", min_size=1)


@given(st.dictionaries(st.sampled_from(["lr", "a.b", "c-d", "e_f"]), plain | st.lists(plain, min_size=1)))
def test_set_gives_back_what_was_written(given):
    written = (f"{key}={value if isinstance(value, str) else json.dumps(value)}" for key, value in given.items())
    assert assignment_layer(" ".join(written)).values == given


@given(texts)
def test_any_yaml_is_plain_data_or_refused(text):
    with suppress(ConfigError):
        parsed = parse_yaml(text, "--set")
        assert json.loads(json.dumps(parsed)) == parsed


numbers = st.sampled_from(NUMBERS.split())
ranges = st.fixed_dictionaries({"low": numbers, "high": numbers}, optional={"log": st.booleans(), "step": numbers})
SEARCHED = [
    (base, name)
    for base in (family.config() for family in FAMILIES.values() if family.recipe)
    for name in base.hashed()
]


@given(st.sampled_from(SEARCHED), ranges | st.lists(texts, max_size=3) | values, st.floats(0, 1))
def test_any_space_is_refused_or_draws_values_within_it(searched, entry, position):
    check_space(*searched, entry, position)


@given(st.sampled_from(["lr", "seed", "df_gen", "gan_lambda", "ema_decay"]), ranges, st.floats(0, 1))
def test_any_range_is_refused_or_draws_values_within_it(name, entry, position):
    check_space(CycleGANConfig(), name, entry, position)


def check_space(base, name, entry, position):
    try:
        space = parse_space({name: entry}, base)
    except ConfigError:
        return
    for dimension in space.values():
        assert parse_space({name: dimension.plain()}, base) == space
        if isinstance(dimension, Choice):
            assert all(dimension.value(dimension.position(option)) == option for option in dimension.options)
        else:
            assert dimension.low <= dimension.value(position) <= dimension.high
            assert 0 <= dimension.position(dimension.value(position)) <= 1


@pytest.fixture(scope="module")
def schema(tmp_path_factory):
    task = pipeline.PrepareData(**TINY_DATA, variables="cwp,lwp,iwp,cod", folder=tmp_path_factory.mktemp("data"))
    with Store(build(task).store_path) as store:
        return store.schema


variables = st.sampled_from(["cwp", "lwp", "iwp", "cod"])
rules = {
    "sums": st.lists(variables, max_size=3),
    "bounds": st.lists(st.none() | numbers, min_size=2, max_size=2),
    "clear_sky": st.fixed_dictionaries({"needs": variables}, optional={"value": numbers}),
    "signals": st.sampled_from(["additive", "relative", "bounded"]),
    "orders": st.lists(variables, max_size=2),
    "dark_at_night": st.booleans(),
}
rulebooks = st.fixed_dictionaries(
    {}, optional={key: st.dictionaries(variables, st.none() | rule, max_size=2) for key, rule in rules.items()}
)


@given(rulebooks)
def test_any_rules_are_refused_or_can_all_hold(schema, rulebook):
    sample = np.random.default_rng(0).normal(size=(99, 4)).clip(0).astype("f4")
    try:
        physics = resolve_physics(PhysicsConfig.parse(rulebook), schema, {"sim": sample, "obs": sample})
    except ConfigError:
        return
    parts = {part for parts in physics.sums.values() for part in parts}
    assert not parts & physics.sums.keys()
    assert not physics.needs.keys() & {*parts, *physics.sums, *physics.needs.values()}
    assert all(np.less(*physics.limits(name)) for name in schema.names)
    imposed = dict(zip(schema.names, physics.impose(sample, "obs").T, strict=True))
    assert all((imposed[lower] <= imposed[upper]).all() for lower, upper in physics.orders)


days = st.dates(date(1000, 1, 1))


@given(days, days, st.sampled_from(["/", ":", ",", " / "]))
def test_a_period_is_its_two_days_unless_they_are_reversed(first, last, separator):
    period = f"{first}{separator}{last}"
    if first <= last:
        assert period_limits(DataConfig.parse({"period": period}).period) == tuple(
            int(f"{day:%Y%m%d}") for day in (first, last)
        )
    else:
        with pytest.raises(ConfigError, match="ends before it starts"):
            DataConfig.parse({"period": period})


@given(st.text("0123-/:, ", max_size=22) | texts)
def test_any_period_runs_forwards_or_is_refused(text):
    with suppress(ConfigError):
        first, last = period_limits(DataConfig.parse({"period": text}).period)
        assert first <= last


@given(st.integers(0, 99), st.integers(0, 23), st.integers(0, 59), st.integers(0, 59))
def test_a_duration_means_the_same_in_every_spelling(d, h, m, s):
    total = ((d * 24 + h) * 60 + m) * 60 + s
    spellings = f"{d}-{h}:{m:02}:{s:02}", f"{d * 24 + h}:{m}:{s}", f"{total // 60}:{s}", f"{total}s"
    assert set(map(seconds, spellings)) == {total}
