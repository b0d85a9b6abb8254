"""What is shipped: the crates' files, the version and the completions."""

import json
import os
import re
import subprocess
from pathlib import Path

from lab.command import ROOT


def output_of(*command):
    return subprocess.run(command, cwd=ROOT, check=True, stdout=subprocess.PIPE, text=True).stdout


def crates():
    packages = json.loads(output_of("cargo", "metadata", "--no-deps", "--format-version=1"))["packages"]
    return [package for package in packages if package["publish"] != []]


def built_for(*packages, flags=()):
    chosen = [f"--package={package}" for package in packages]
    tree = output_of("cargo", "tree", "--locked", "--edges=normal,build", "--prefix=none", *chosen, *flags)
    return {line.split()[0] for line in tree.splitlines() if line}


def test_each_crate_has_its_metadata_its_licences_and_every_file_that_it_embeds():
    for crate in crates():
        assert all(crate[key] for key in ["description", "license", "readme", "rust_version"]), crate["name"]
        folder = Path(crate["manifest_path"]).parent
        files = output_of("cargo", "package", "--list", "--allow-dirty", "--quiet", "-p", crate["name"]).splitlines()
        needed = {"LICENSE-APACHE", "LICENSE-MIT", "README.md"}
        for source in (folder / file for file in files if file.endswith(".rs")):
            embedded = re.findall(r'include_(?:str|bytes)!\(\s*"([^"]+)"', source.read_text())
            needed |= {os.path.relpath(source.parent / name, folder) for name in embedded}
        assert needed - set(files) == set(), crate["name"]


def test_crates_require_each_others_exact_version():
    for crate in crates():
        own = [needed for needed in crate["dependencies"] if needed.get("path") and needed["kind"] != "dev"]
        assert {needed["req"] for needed in own} <= {f"={crate['version']}"}, crate["name"]


def test_a_program_that_uses_only_files_builds_no_database_query_or_script_engine():
    engines = {"sqlx-core", "datafusion-common", "rquickjs-sys", "async-nats"}
    assert engines <= built_for("fanfold-cli")
    assert engines & built_for("fanfold", "fanfold-sink-file", "fanfold-source-file") == set()


def test_without_s3_the_library_and_the_file_connectors_build_no_http_or_tls_crate():
    network = {"http", "hyper", "reqwest", "object_store", "rustls", "aws-lc-rs"}
    assert network <= built_for("fanfold")
    packages = ["fanfold", "fanfold-jobfile", "fanfold-sink-file", "fanfold-source-file"]
    assert network & built_for(*packages, flags=["--no-default-features"]) == set()


def test_the_command_builds_only_the_connectors_that_are_asked_for():
    built = built_for("fanfold-cli", flags=["--no-default-features", "--features=source-nats,sink-sql"])
    connectors = {name for name in built if re.match("fanfold-(source|transform|sink)-", name)}
    assert connectors == {"fanfold-source-nats", "fanfold-sink-sql"}


def test_version_is_the_crates(fanfold):
    (version,) = {crate["version"] for crate in crates()}
    assert fanfold("--version").stdout == f"fanfold {version}\n"


def test_bash_completes_a_flag(fanfold):
    typed = 'COMP_WORDS=(fanfold run --dry); COMP_CWORD=2; _fanfold fanfold --dry run; echo "${COMPREPLY[@]}"'
    assert output_of("bash", "-c", f"{fanfold('completions', 'bash').stdout}\n{typed}") == "--dry-run\n"
