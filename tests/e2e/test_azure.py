"""Sources, outputs and the journal on Azure Blob Storage."""

import base64
import signal
from datetime import UTC, datetime, timedelta

import pytest
from azure.storage.blob import generate_container_sas

from lab.project import Project, csv_text, files, folder, table
from lab.servers import free_port


@pytest.fixture
def project(fanfold, tmp_path, container):
    project = Project(fanfold, tmp_path)
    outputs = folder("lake", "raw", path=f"{container.url}/lake", format="jsonl"), table("t", "raw")
    top = f'incremental = true\njournal = "{container.url}/journal"\nlease = "500ms"\nretry_for = "1s"'
    project.define(files(path=f"{container.url}/in/*.csv"), *outputs, top=top)
    return project


def deliver(container, name, ids, shop="north"):
    container.client.upload_blob(f"in/{name}.csv", csv_text([(n, "mon", shop, 1) for n in ids]))


def ids(container):
    return sorted(row["id"] for row in container.json_rows("lake"))


def test_a_job_that_lives_wholly_there_loads_each_file_once_across_kills(project, container):
    deliver(container, "large é #1", range(50_000), shop="x" * 200)
    for number, step in enumerate(["output.prepared", "journal.outcome", "file.published"]):
        deliver(container, number, [-1 - number])
        killed = project.fanfold("run", project.job, status=None, env={"FANFOLD_FAIL_POINT": f"kill@{step}"})
        assert killed.status == -signal.SIGKILL and (number > 0 or ids(container) == [])
        project.run()
        assert ids(container) == sorted(row[0] for row in project.in_table("t")) == list(range(-1 - number, 50_000))
        assert container.pending_uploads("lake/") == []
    assert project.run()["outcome"] == "skipped"
    assert project.compact()["outputs"]["lake"]["merged_files"] >= 3
    assert "they have the same 50003 rows" in project.verify()


def test_a_sas_token_works_and_no_failure_shows_it(project, container):
    deliver(container, "a", [1])
    env = project.fanfold.env
    key, expiry = env.pop("AZURE_STORAGE_ACCOUNT_KEY"), datetime.now(UTC) + timedelta(hours=1)

    def token(permission, signed_with=key):
        return generate_container_sas("lab", container.name, signed_with, permission=permission, expiry=expiry)

    wrong = token("rwdl", base64.b64encode(b"wrong").decode())
    nowhere = f"http://127.0.0.1:{free_port()}/lab"
    for sas, endpoint, words in [
        (wrong, None, "403"),
        (token("rl"), None, "403"),
        (token("rwdl"), nowhere, "cannot reach"),
    ]:
        variables = {"AZURE_STORAGE_SAS_KEY": sas} | ({"AZURE_STORAGE_ENDPOINT": endpoint} if endpoint else {})
        said = project.fanfold("run", project.job, "-vv", status=1, env=variables).stderr
        assert words in said and "sig=" not in said and sas.split("sig=")[1][:8] not in said
    project.fanfold("run", project.job, env={"AZURE_STORAGE_SAS_KEY": token("racwdl")})
    assert ids(container) == [1]


def test_a_missing_container_or_account_is_named(project, container):
    deliver(container, "a", [1])
    project.write("job.toml", project.job.read_text().replace(f"{container.url}/lake", "az://absent/lake"))
    assert "create the container" in project.refused()
    project.fanfold.env["AZURE_STORAGE_ACCOUNT_NAME"] = ""
    assert "set AZURE_STORAGE_ACCOUNT_NAME" in project.refused()
