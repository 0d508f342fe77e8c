from pathlib import Path

import pytest

from pipeline import DataError
from pipeline.files import check_format


@pytest.mark.parametrize("found", [0, 3, "2"])
def test_every_format_up_to_the_supported_one_opens_and_no_other(found):
    for earlier in (1, 2):
        check_format(Path("model.pt"), "model file", earlier, 2)
    with pytest.raises(DataError, match=f"format version {found}, and this sim2obs reads 1 to 2"):
        check_format(Path("model.pt"), "model file", found, 2)
