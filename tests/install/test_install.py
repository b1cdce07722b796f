import json
import os
import platform
import re
import runpy
import shutil
import subprocess
import sys
import tarfile
import zipfile
from email import message_from_bytes
from pathlib import Path

import pytest

pytestmark = pytest.mark.timeout(900)

ROOT = Path(__file__).parents[2]
PACKAGES = ["core", "torch", "jax", "tf", "mxnet"]
FRAMEWORKS = {"torch": "torch", "jax": "jax", "tf": "tensorflow", "mxnet": "mxnet"}
CONSTRAINTS = ROOT / "tools/constraints.txt"
ON_X86 = platform.machine() == "x86_64"

COMPILED = """
from pathlib import Path
from dali_adapters.core import _native
print(*{bool(_native.library(file)) for file in Path(_native.__file__).parent.rglob("*.c")})
"""

TRAINING = """
import sys
from pathlib import Path
import torch
from PIL import Image
from dali_adapters import core
from dali_adapters.torch import Loader

assert Path(core.__file__).is_relative_to(sys.prefix), core.__file__
for name, colour in [("blue", (0, 0, 255)), ("red", (255, 0, 0))]:
    Path("photos", name).mkdir(parents=True)
    Image.new("RGB", (40, 30), colour).save(f"photos/{name}/1.png")
graph = lambda sample: {**sample, "image": core.vision.decode(sample["image"], 16)}
(batch,) = Loader(core.image_folder("photos"), graph=graph, batch_size=2)
assert isinstance(batch["image"], torch.Tensor)
print(batch["image"][:, 8, 8].tolist(), batch["label"].tolist())
"""

EXTRAS = """
import json, fsspec, pyarrow, pyarrow.parquet
from PIL import Image
from dali_adapters.core import coco, parquet

assert all(map(fsspec.get_filesystem_class, ["http", "s3"]))
with fsspec.open("memory://data/a.parquet", "wb") as file:
    pyarrow.parquet.write_table(pyarrow.table({"n": [1, 2]}), file)
print(list(parquet("memory://data/*.parquet", cache="cache")))

Image.new("RGB", (8, 6)).save("a.png")
image = {"id": 1, "file_name": "a.png", "width": 8, "height": 6}
square = {"id": 1, "image_id": 1, "category_id": 1, "bbox": [0, 0, 4, 4], "iscrowd": 0}
square["segmentation"] = [[0, 0, 4, 0, 4, 4, 0, 4]]
with open("a.json", "w") as file:
    categories = [{"id": 1, "name": "square"}]
    json.dump({"images": [image], "annotations": [square], "categories": categories}, file)
print(coco("a.json", ".", masks=True)[0]["masks"].sum())
"""


def run(*command, cwd, **variables):
    environment = {k: v for k, v in os.environ.items() if k != "PYTHONPATH"} | variables
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, f"{command}\n{done.stdout[-3000:]}\n{done.stderr[-3000:]}"
    return done.stdout


def copy_checkout(target):
    for name in ["packages", "tools"]:
        built = shutil.ignore_patterns("__pycache__", "*.so", "tmp*")
        shutil.copytree(ROOT / name, target / name, ignore=built)
    for name in ["pyproject.toml", "README.md", "LICENSE"]:
        shutil.copy(ROOT / name, target)
    return target


class Environment:
    def __init__(self, folder):
        self.folder = folder
        run(sys.executable, "-m", "venv", folder, cwd=folder)

    def pip(self, *arguments, cwd=None, bundled=False, **variables):
        """The pip that comes with Python fails on a cut download. The tests' own takes it up."""
        variables["PIP_CACHE_DIR"] = str(self.folder / "cache")
        ours = [sys.executable, "-m", "pip", "--python", self.folder / "bin/python"]
        command = [self.folder / "bin/pip"] if bundled else ours
        return run(*command, *arguments, cwd=cwd or self.folder, **variables)

    def install(self, *arguments, **options):
        return self.pip("install", "--no-compile", "-c", CONSTRAINTS, *arguments, **options)

    def installed(self):
        return {entry["name"] for entry in json.loads(self.pip("list", "--format=json"))}

    def remove_ours(self):
        self.pip("uninstall", "--yes", "dali-adapters", *(f"dali-adapters-{p}" for p in PACKAGES))
        assert not list(self.folder.glob("lib/*/site-packages/dali_adapters*/**/*.py"))

    def assert_works(self, elsewhere, compiled=ON_X86):
        ours = {name for name in self.installed() if name.startswith("dali-adapters")}
        assert ours == {"dali-adapters", "dali-adapters-core", "dali-adapters-torch"}
        self.pip("check")
        assert run(self.folder / "bin/python", "-c", COMPILED, cwd=elsewhere) == f"{compiled}\n"
        output = run(self.folder / "bin/python", "-c", TRAINING, cwd=elsewhere)
        assert output.strip() == "[[0, 0, 255], [255, 0, 0]] [0, 1]"
        report = run(self.folder / "bin/dali-adapters", "check", "photos", "--json", cwd=elsewhere)
        assert json.loads(report)["classes"] == {"blue": 1, "red": 1}

    def assert_has_extras(self, elsewhere):
        """It then takes their libraries away, so that the next install must bring them again."""
        output = run(self.folder / "bin/python", "-c", EXTRAS, cwd=elsewhere)
        assert output.splitlines() == ["[{'n': 1}, {'n': 2}]", "16"]
        self.pip("uninstall", "--yes", "fsspec", "pyarrow", "pycocotools", "s3fs")


@pytest.fixture(scope="module")
def shared_environment(tmp_path_factory):
    """Starts empty, so whatever is in it later is there because our metadata asked for it."""
    environment = Environment(tmp_path_factory.mktemp("venv"))
    yield environment
    shutil.rmtree(environment.folder)


@pytest.fixture
def environment(shared_environment):
    """Keeps torch and DALI from the test before, but nothing of ours."""
    shared_environment.remove_ours()
    return shared_environment


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    """A folder with the six sdists, and the wheels that were built from them."""
    checkout = copy_checkout(tmp_path_factory.mktemp("checkout"))
    dist = tmp_path_factory.mktemp("dist")
    for project in [checkout, *(checkout / "packages" / name for name in PACKAGES)]:
        command = [sys.executable, "-m", "build", "--no-isolation", "--outdir", dist, project]
        run(*command, cwd=dist, DALI_ADAPTERS_RELEASE="1")
    shutil.rmtree(checkout)
    return dist


@pytest.fixture(scope="module")
def wheels(release):
    """The files in each wheel, by the name of its distribution."""
    found = {}
    for path in release.glob("*.whl"):
        with zipfile.ZipFile(path) as wheel:
            files = {re.sub(r".*\.dist-info/", "", n): wheel.read(n) for n in wheel.namelist()}
        found[message_from_bytes(files["METADATA"])["Name"]] = files
    assert set(found) == {"dali-adapters", *(f"dali-adapters-{name}" for name in PACKAGES)}
    return found


def test_it_installs_from_a_checkout_with_no_compiler_and_runs_without_it(environment, tmp_path):
    checkout = copy_checkout(tmp_path / "my checkout")
    environment.install(".[torch]", cwd=checkout, CC="false")
    shutil.rmtree(checkout)
    environment.assert_works(tmp_path, compiled=False)


def test_it_installs_from_a_git_url_and_again_from_pips_cache(environment, tmp_path):
    origin = copy_checkout(tmp_path / "origin")
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for command in [["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Test"]]:
        run(*git, *command, cwd=origin)
    commit = run(*git, "rev-parse", "HEAD", cwd=origin).strip()
    requirement = (
        f"dali-adapters[torch,coco,parquet,remote] @ git+file://localhost{origin}@{commit}"
    )
    environment.install(requirement)
    environment.remove_ours()
    assert "Using cached dali_adapters-" in environment.install(requirement, bundled=True)
    shutil.rmtree(origin)
    environment.assert_works(tmp_path)
    environment.assert_has_extras(tmp_path)


def test_it_installs_from_released_wheels(environment, release, tmp_path):
    (root,) = release.glob("dali_adapters-*.whl")
    environment.install("--find-links", release, f"{root}[torch,coco,parquet,remote]")
    environment.assert_works(tmp_path)
    environment.assert_has_extras(tmp_path)


@pytest.mark.parametrize("extra", FRAMEWORKS)
def test_an_adapter_pulls_in_no_other_framework(shared_environment, release, extra):
    (root,) = release.glob("dali_adapters-*.whl")
    options = ["--dry-run", "--ignore-installed", "--quiet", "--report=-", "--find-links", release]
    report = json.loads(shared_environment.install(*options, f"{root}[{extra}]"))
    names = {entry["metadata"]["name"].lower() for entry in report["install"]}
    assert names & {*FRAMEWORKS.values(), "lightning", "cupy-cuda12x"} == {FRAMEWORKS[extra]}


def test_release_metadata_holds_no_path(release, wheels):
    documents = [files["METADATA"] for files in wheels.values()]
    for path in release.glob("*.tar.gz"):
        with tarfile.open(path) as sdist:
            documents.append(sdist.extractfile(f"{path.name[:-7]}/PKG-INFO").read())
    assert len(documents) == 12
    for document in documents:
        requirements = message_from_bytes(document).get_all("Requires-Dist")
        assert [line for line in requirements if "@" in line or "/" in line] == []


def test_the_six_versions_agree_and_each_pins_the_others(wheels):
    metadata = {name: message_from_bytes(files["METADATA"]) for name, files in wheels.items()}
    (version,) = {entry["Version"] for entry in metadata.values()}
    for name, entry in metadata.items():
        ours = [r for r in entry.get_all("Requires-Dist") if r.startswith("dali-adapters")]
        pins = {re.sub(r"^[\w-]+(\[\w+\])?|;.*", "", requirement) for requirement in ours}
        assert pins == (set() if name == "dali-adapters-core" else {f"=={version}"})
    extras = metadata["dali-adapters"].get_all("Provides-Extra")
    assert set(extras) == {*FRAMEWORKS, "coco", "cupy", "lightning", "parquet", "remote"}


def test_only_the_cores_wheel_is_tied_to_a_platform_and_none_to_a_python(wheels):
    for name, files in wheels.items():
        compiled = name == "dali-adapters-core" and ON_X86
        tag = "py3-none-manylinux_2_28_x86_64" if compiled else "py3-none-any"
        assert message_from_bytes(files["WHEEL"]).get_all("Tag") == [tag]
        sources = sum(path.endswith(".c") for path in files)
        assert sum(path.endswith(".so") for path in files) == (sources if compiled else 0)


def test_each_wheel_holds_the_licence_and_only_its_own_package(wheels):
    for name, files in wheels.items():
        assert files["licenses/LICENSE"] == (ROOT / "LICENSE").read_bytes()
        package = name.removeprefix("dali-adapters").removeprefix("-")
        folders = {path.split("/")[1] for path in files if path.startswith("dali_adapters/")}
        assert folders == ({package} if package else set())
        assert not package or f"dali_adapters/{package}/py.typed" in files


@pytest.mark.parametrize(
    ("origin", "url"),
    [
        ("https://me:secret@example.invalid:8443/a.git", "https://example.invalid:8443/a.git"),
        ("https://token@example.invalid/a.git", "https://example.invalid/a.git"),
        ("git@example.invalid:team/a.git", "ssh://git@example.invalid/team/a.git"),
        ("/srv/my repo", "file://localhost/srv/my%20repo"),
    ],
)
def test_a_git_origin_goes_into_metadata_without_its_credentials(origin, url):
    hook = runpy.run_path(str(ROOT / "tools/sibling_requirements.py"))
    assert hook["shareable_url"](origin) == url
