"""What other people's tools make of an output."""

import shutil
import subprocess
import warnings

import pytest


def cf_problems(path):
    """The errors and warnings of the IOOS checker, which uses its packaged table of standard names."""
    from compliance_checker.base import BaseCheck
    from compliance_checker.suite import CheckSuite

    def messages(results):
        for result in results:
            passed = result.value[0] == result.value[1] if isinstance(result.value, tuple) else result.value
            if result.weight >= BaseCheck.MEDIUM and not passed:
                yield from result.msgs
                yield from messages(result.children)

    suite = CheckSuite()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        suite.load_all_available_checkers()
        with suite.load_dataset(str(path)) as dataset:
            results, crashes = suite.run_all(dataset, ["cf:1.9"])["cf:1.9"]
    return [*messages(results), *crashes]


def nco(program, *arguments):
    if not shutil.which(program):
        pytest.skip("NCO is not installed")
    subprocess.run([program, "-O", *map(str, arguments)], check=True, capture_output=True)


def cdo(*arguments):
    if not shutil.which("cdo"):
        pytest.skip("CDO is not installed")
    subprocess.run(["cdo", "-s", *map(str, arguments)], check=True, capture_output=True)
