"""What a sweep leaves for its user: the winner's settings and model, and a summary."""

import csv
import json
import shutil
from pathlib import Path
from typing import Any

from pipeline.config.yaml_text import dump_yaml
from pipeline.errors import DataError
from pipeline.evaluation.summary import BY_PLACE
from pipeline.files import atomic, check_format, write_text
from pipeline.tuning.ledger import Ledger, Trial
from pipeline.tuning.plan import Plan, SweepFolder
from pipeline.tuning.repeats import Decision, is_done
from pipeline.tuning.space import plain_space
from pipeline.tuning.verdict import decision_text, gain_text

FORMAT = 1
ALSO_RANKED = {"score": "max", "mean_JSD_impr": "max", "total improvement": "max", "CWP_const": "min"}


def are_current(plan: Plan, testing: dict[str, Any]) -> bool:
    """Whether the files sum up the ledger, and the ledger has the trials that are asked for."""
    try:
        summary, ledger = read_summary(plan.folder), Ledger.read(plan.folder.ledger)
    except (DataError, ValueError):
        return False
    asked = {"fingerprint": plan.fingerprint, "testing": testing, "repeating": _repeating(plan)}
    expected = asked | {"ledger": ledger.digest()}
    return is_done(ledger, plan.config) and all(summary.get(key) == value for key, value in expected.items())


def withdraw(folder: SweepFolder) -> None:
    """Delete the summary and the report of a sweep that goes on. The last winner's settings and model stay."""
    folder.report.unlink(missing_ok=True)
    folder.summary.unlink(missing_ok=True)


def write_winner(folder: SweepFolder, winner: Trial, settings: dict[str, Any], model: Path) -> None:
    heading = f"# Trial {winner.number} of the sweep {folder.path.name}. Use this file as --config.\n"
    write_text(folder.best, heading + dump_yaml(settings))
    with atomic(folder.model) as aside:
        shutil.copyfile(model, aside)


def write_summary(
    plan: Plan,
    ledger: Ledger,
    decision: Decision,
    gain: dict[str, Any] | None,
    evaluation: Path,
    testing: dict[str, Any],
) -> None:
    """Write sweep.json. `gain` is the rival's on the test split, and `testing` has the settings of that test."""
    winner, rival, folder = decision.winner, decision.rival, plan.folder
    write_tables(ledger, folder)
    verdict = [decision_text(decision, ledger, rotates=plan.fold is not None)]
    verdict += [gain_text(gain, ledger.metric, rival.number)] if gain and rival else []
    planned = {trial.number: plan.candidate_of(trial.values).epochs for trial in ledger.trials}
    rivals = [trial for trial in ledger.trials if trial.metrics and ledger.reach(trial) == ledger.reach(winner)]
    statuses = ("finished", "stopped", "failed", "unfinished")
    summary = {
        "format": FORMAT,
        "fingerprint": plan.fingerprint,
        "ledger": ledger.digest(),
        "metric": ledger.metric,
        "mode": ledger.mode,
        "space": plain_space(plan.space),
        "trials": {status: len(ledger.with_status(status)) for status in statuses},
        "best_trial": winner.number,
        "repeating": _repeating(plan),
        "final": {
            "outcome": decision.outcome,
            "rival": rival and rival.number,
            "rounds": len(decision.rounds),
            "gain": decision.gain,
            "noise": decision.noise,
            "test": gain,
        },
        "verdict": verdict,
        "best_by": _best_by(ledger, rivals),
        "base_settings": ledger.trials[0].metrics.get(ledger.metric),
        "epochs_trained": sum(trial.epochs for trial in ledger.trials),
        "epochs_planned": sum(planned.values()),
        "epochs_saved": sum(planned[trial.number] - trial.epochs for trial in ledger.with_status("stopped")),
        "seconds": round(ledger.seconds, 1),
        "space_exhausted": ledger.exhausted,
        "testing": testing,
        "test": json.loads(evaluation.read_bytes())["scores"],
    }
    write_text(folder.summary, json.dumps(summary, indent=1))


def read_summary(folder: SweepFolder) -> dict[str, Any]:
    summary = json.loads(folder.summary.read_bytes())
    check_format(folder.summary, "sweep summary", summary.get("format"), FORMAT)
    return summary


def describe(folder: SweepFolder) -> str:
    """The summary of a finished sweep, for the terminal."""
    summary = read_summary(folder)
    metric, counts = summary["metric"], summary["trials"]
    ends = ", ".join(f"{count} {status}" for status, count in counts.items() if count)
    lines = [
        f"{sum(counts.values())} trials: {ends}." + (" The space has no more." if summary["space_exhausted"] else ""),
        f"Trained {summary['epochs_trained']} of {summary['epochs_planned']} epochs; "
        f"ASHA saved {summary['epochs_saved']}.",
        "On the validation split:",
    ]
    for name, best in summary["best_by"].items():
        values = " ".join(f"{key}={value}" for key, value in best["settings"].items())
        lines.append(f"  best {name:<18}{best['value']:>9.4g}  trial {best['trial']}: {values}")
    if summary["base_settings"] is not None:
        lines.append(f"  The base settings, trial 0, have {metric} {summary['base_settings']:.4g}.")
    tested = {name: summary["test"].get(name) for name in summary["best_by"]}
    scores = ", ".join(f"{name} {value:.4g}" for name, value in tested.items() if value is not None)
    lines += summary["verdict"]
    lines += [f"The winner, trial {summary['best_trial']}, has {scores} on the test split."] * (metric not in BY_PLACE)
    return "\n".join([*lines, f"Report: {folder.report}"])


def _repeating(plan: Plan) -> dict[str, int] | None:
    return {"repeats": plan.config.repeats, "rivals": plan.config.rivals} if plan.config.repeats else None


def _best_by(ledger: Ledger, rivals: list[Trial]) -> dict[str, dict[str, Any]]:
    """The best of `rivals` by each of several metrics. Ties go to the trial with the better objective."""
    rivals = sorted(rivals, key=ledger.merit, reverse=True)
    best_by, objective = {}, {ledger.metric: ledger.mode}
    for name, mode in (objective | ALSO_RANKED | objective).items():
        if values := [(value, trial) for trial in rivals if (value := trial.metrics.get(name)) is not None]:
            value, trial = (max if mode == "max" else min)(values, key=lambda pair: pair[0])
            best_by[name] = {"trial": trial.number, "value": value, "settings": trial.values}
    return best_by


def write_tables(ledger: Ledger, folder: SweepFolder) -> None:
    """The ledger as CSV files, which are kept up to date while a sweep runs."""
    metrics = dict.fromkeys(name for trial in ledger.trials for scores in trial.rungs.values() for name in scores)
    trials = [
        {"trial": trial.number, "status": trial.status, "epochs": trial.epochs, "cause": trial.cause, "run": trial.run}
        | (metrics | trial.metrics)
        | {f"config/{name}": _cell(value) for name, value in trial.values.items()}
        for trial in ledger.trials
    ]
    rungs = [
        {"trial": trial.number, "epoch": epoch} | metrics | scores
        for trial in ledger.trials
        for epoch, scores in sorted(trial.rungs.items())
    ]
    _write_csv(folder.trials, trials)
    _write_csv(folder.rungs, rungs)
    if repeats := [
        {"trial": each.number, "repeat": each.round, "status": each.status, "cause": each.cause, "run": each.run}
        | (metrics | each.metrics)
        for each in ledger.repeats
    ]:
        _write_csv(folder.repeats, repeats)


def _cell(value: Any) -> Any:
    return json.dumps(value) if isinstance(value, list | dict) else value


def _write_csv(path: Path, rows: list[dict[str, Any]]) -> None:
    with atomic(path) as aside, aside.open("w", newline="", encoding="utf-8") as file:
        columns = dict.fromkeys(["trial", *(name for row in rows for name in row)])
        writer = csv.DictWriter(file, columns, lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)
