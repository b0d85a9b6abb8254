"""The wheel that `scripts/package` has built, in a new virtual environment outside the checkout."""

import random
import re
import subprocess
import sys
import time
import zipfile

import pytest

from lab import frame_job
from lab.command import ROOT, wait
from lab.frame_kills import new_frame_trial


@pytest.fixture(scope="module")
def wheel():
    (wheel,) = ROOT.glob("dist/fanfold-*.whl")
    return wheel


@pytest.fixture(scope="module")
def installed(wheel, tmp_path_factory):
    folder = tmp_path_factory.mktemp("venv")
    subprocess.run([sys.executable, "-m", "venv", folder], check=True)
    pinned = ["--constraint", tmp_path_factory.mktemp("pins") / "pins.txt"]
    # A constraint may not name extras.
    pinned[-1].write_text(re.sub(r"\[.*\]", "", (ROOT / "scripts/requirements.txt").read_text()))
    pip = ["env", "-u", "PYTHONPATH", folder / "bin/pip", "install", "--quiet"]
    subprocess.run([*pip, *pinned, wheel, *frame_job.LIBRARIES], check=True)
    return folder / "bin"


def test_it_has_one_engine_for_old_systems_in_under_100_mb(wheel):
    assert "-cp39-abi3-manylinux_2_28_" in wheel.name
    assert wheel.stat().st_size < 100e6
    large = [member.filename for member in zipfile.ZipFile(wheel).infolist() if member.file_size > 5e6]
    assert large == ["fanfold/_engine.abi3.so"]


def test_the_command_is_installed(installed, fanfold):
    version = subprocess.check_output([installed / "fanfold", "--version"], env={}, text=True)
    assert version == fanfold("--version").stdout


@pytest.mark.parametrize("library", frame_job.LIBRARIES)
def test_kills_at_random_moments_leave_a_frames_rows_in_all_outputs_or_none(installed, library):
    """A release build has no fail points. The delay homes in on the moment of the outcome."""
    chance, delay, outcomes = random.Random(library), 0.05, set()
    for _ in range(20):
        with new_frame_trial(installed / "python") as trial:
            process = trial.python.start("-P", frame_job.__file__, library, trial.folder)
            assert process.stdout.readline() == "running\n"
            time.sleep(delay)
            process.kill()
            wait(process)
            has_committed = trial.recover_and_rerun(library)
        outcomes.add(has_committed)
        delay *= chance.uniform(0.6, 1) if has_committed else chance.uniform(1, 1.6)
    assert outcomes == {False, True}
