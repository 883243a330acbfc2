"""No program writes over what it reads, another result or a model, and none hides a failed write."""

import os
import resource
import shutil
import signal
import subprocess

import numpy as np
import onnx
import pytest
from caffe_files import declare, layer, write
from cli_models import echo, photo, save
from onnx import helper
from PIL import Image

BRIEFLY = "--warmUp=0 --duration=0 --iterations=1"
OPEN_NHWC = ["n", "h", "w", 3]


def launch(ferrule, line, **options):
    name, *words = line.split()
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "timeout": 300} | options
    environment = os.environ | {"FERRULE_DEVICE": "cpu"}
    return subprocess.run([ferrule.path.parent / name, *words], env=environment, text=True, check=False, **options)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def originals(ferrule, root, tmp_path_factory):
    folder = tmp_path_factory.mktemp("originals")
    echo(folder / "m.onnx", [1, 3, 8, 8])
    shutil.copy(folder / "m.onnx", folder / "unnamed")
    port = ("float32", [600])
    nodes = [helper.make_node("Add", ["x", "w"], ["y"])]
    large = onnx.load(save(folder / "large.onnx", nodes, {"x": port}, {"y": port}, {"w": np.ones(600, "f")}))
    onnx.save(large, folder / "large.onnx", save_as_external_data=True, location="external")
    prototxt, _, caffemodel = write(folder, declare({"x": (1, 3)}) + layer("Scale", name="s"), {"s": [[2, 2, 2]]})
    prototxt.rename(folder / "net")
    caffemodel.rename(folder / "weights")
    for name in ("cam1", "cam2"):
        (folder / name).mkdir()
        Image.fromarray(photo(8, 8)).save(folder / name / "a.png")
    np.save(folder / "y.npy", np.ones((1, 3, 8, 8), "f"))
    np.save(folder / "x.npy", np.ones((3, 8, 8), "f"))
    np.ones(192, "f").tofile(folder / "raw")
    (folder / "labels").write_text("a\nb\nc\n")
    (folder / "checkpoint").write_bytes(b"PK\3\4archive/data.pkl")
    (folder / "other.onnx.data").write_bytes(bytes(range(64)))
    ferrule("build", folder / "m.onnx", "-o", folder / "engine", "--device", "cpu")
    source = [f"-I{root}/include", root / "examples/plugin/soft_cap.c"]
    subprocess.run(["cc", "-shared", "-fPIC", *source, "-o", folder / "plugin", "-lm"], check=True)
    return folder


@pytest.fixture
def folder(originals, tmp_path):
    shutil.copytree(originals, tmp_path, dirs_exist_ok=True)
    (tmp_path / "hard").hardlink_to(tmp_path / "labels")
    (tmp_path / "soft").symlink_to("external")
    (tmp_path / "here").symlink_to(".")
    return tmp_path


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("ferrule build m.onnx -o here/m.onnx", "which this command reads"),
        ("ferrule build large.onnx -o external", "which this command reads"),
        ("ferrule build large.onnx -o soft", "which this command reads"),
        ("ferrule build net --weights weights -o weights", "which this command reads"),
        ("ferrule build net --weights weights --labels labels -o hard", "which this command reads"),
        ("ferrule build m.onnx --mean x.npy -o x.npy", "which this command reads"),
        ("ferrule build m.onnx --check-input y.npy -o y.npy", "which this command reads"),
        ("ferrule build m.onnx --check-input cam1 -o cam1/a.png", "which this command reads"),
        ("ferrule build m.onnx --plugin plugin -o plugin", "which this command reads"),
        ("ferrule build m.onnx -o unnamed", "a model (ONNX)"),
        ("ferrule run m.onnx --input y.npy --save .", "which this command reads"),
        ("ferrule run m.onnx --input cam1 --mean x.npy --save-input here", "which this command reads"),
        ("ferrule run m.onnx --input cam1/a.png --mask cam1/../cam1/a.png", "which this command reads"),
        ("ferrule run m.onnx --input cam1 --mask cam1", "which this command reads"),
        ("ferrule run m.onnx --input cam1 cam2 --mask masks", "would both be written"),
        ("ferrule run m.onnx --input cam1 --output x --save o --save-input here/o", "would both be written"),
        ("ferrule inspect m.onnx --html unnamed", "a model (ONNX)"),
        ("ferrule inspect net --html weights", "a model (Caffe)"),
        ("ferrule inspect m.onnx --html net", "a model (Caffe)"),
        ("ferrule inspect m.onnx --html checkpoint", "PyTorch"),
        ("ferrule inspect m.onnx --html other.onnx.data", "weights"),
        ("ferrule inspect m.onnx --html engine", "an engine"),
        ("ferrule inspect engine --html engine", "which this command reads"),
        ("ferrule cache export m.onnx", "a model (ONNX)"),
        ("trtexec --onnx=m.onnx --saveEngine=m.onnx", "which this command reads"),
        ("trtexec --onnx=large.onnx --saveEngine=external", "which this command reads"),
        ("trtexec --onnx=m.onnx --loadInputs=x:raw --exportOutput=raw", "which this command reads"),
        ("trtexec --onnx=m.onnx --loadRefOutputs=y:raw --exportOutput=raw", "which this command reads"),
        ("trtexec --onnx=m.onnx --saveEngine=new --exportTimes=./new", "would both be written"),
        ("trtexec --onnx=m.onnx --saveEngine=new --exportProfile=absent/p", "No such file"),
        ("trtexec --loadEngine=engine --exportLayerInfo=engine", "which this command reads"),
        ("giexec --deploy=net --model=weights --engine=weights", "which this command reads"),
        ("giexec --deploy=net --engine=weights", "a model (Caffe)"),
    ],
)
def test_a_clash_is_refused_before_anything_is_written(ferrule, folder, line, words):
    before = contents(folder)
    done = launch(ferrule, line, cwd=folder)
    assert done.returncode == 1 and words in done.stderr, done.stderr
    assert contents(folder) == before


@pytest.mark.parametrize(
    "line",
    [
        "ferrule build engine -o engine",
        "ferrule build large.onnx -o engine",
        "ferrule run m.onnx --input cam1 --save o --save-input o --mask masks/",
        "ferrule inspect m.onnx --html page",
        "ferrule cache export kernels",
        f"trtexec --loadEngine=engine --saveEngine=engine --exportOutput=o --exportLayerInfo=l {BRIEFLY}",
        f"trtexec --onnx=m.onnx --exportOutput=/dev/null --exportTimes=/dev/null {BRIEFLY}",
    ],
)
def test_a_command_may_replace_its_own_earlier_results(ferrule, folder, line):
    for _ in range(2):
        done = launch(ferrule, line, cwd=folder)
        assert done.returncode == 0, done.stderr


def test_standard_output_is_a_result(ferrule, folder):
    with open(folder / "log", "w") as log:
        done = launch(ferrule, "trtexec --onnx=m.onnx --exportTimes=log", cwd=folder, stdout=log)
    assert done.returncode == 1 and "standard output" in done.stderr
    with open(folder / "piped", "w") as piped:
        assert launch(ferrule, "ferrule build m.onnx -o /dev/stdout", cwd=folder, stdout=piped).returncode == 0
    assert ferrule.json("inspect", folder / "piped")["is_engine"]


@pytest.mark.parametrize("line", [f"trtexec --onnx=m.onnx {BRIEFLY}", "giexec --deploy=net", "ferrule inspect m.onnx"])
def test_a_full_or_closed_standard_output_is_an_error(ferrule, folder, line):
    with open("/dev/full", "w") as full:
        for options in ({"stdout": full}, {"preexec_fn": lambda: os.close(1)}):
            done = launch(ferrule, line, cwd=folder, **options)
            assert done.returncode == 1 and "cannot write the results" in done.stderr


def file_limit(size):
    return lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))


def test_an_export_that_fails_keeps_the_old_file(ferrule, folder):
    (folder / "o").write_text("old")
    done = launch(ferrule, f"trtexec --onnx=m.onnx --exportOutput=o {BRIEFLY}", cwd=folder, preexec_fn=file_limit(99))
    assert done.returncode == 1 and "free some space" in done.stderr
    assert (folder / "o").read_text() == "old"


def album(folder, sides):
    """A model that gives its image back, and a folder of images. The pixels of each are returned."""
    echo(folder / "m.onnx", OPEN_NHWC, "uint8")
    (folder / "in").mkdir()
    images = [photo(side, side, seed) for seed, side in enumerate(sides)]
    for index, image in enumerate(images):
        Image.fromarray(image).save(folder / f"in/{index:04}.png")
    return images


def test_a_bad_image_keeps_the_results_before_it(ferrule, tmp_path):
    images = album(tmp_path, [8] * 13)
    os.truncate(tmp_path / "in/0012.png", 60)
    assert "0012.png" in ferrule.fails("run", "m.onnx", "--input", "in", "--batch", 2, "--save", "o", cwd=tmp_path)
    np.testing.assert_array_equal(np.load(tmp_path / "o/y.npy"), images[:12])


def test_a_full_disk_keeps_the_results_that_fitted(ferrule, tmp_path):
    images = album(tmp_path, [8] * 5)
    error = ferrule.fails("run", "m.onnx", "--input", "in", "--save", "o", cwd=tmp_path, preexec_fn=file_limit(800))
    assert "free some space" in error
    np.testing.assert_array_equal(np.load(tmp_path / "o/y.npy"), images[:3])


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_run_keeps_what_it_has_printed(ferrule, tmp_path, stop):
    # The lines of so many images overfill a pipe, so the run cannot end first.
    [image] = album(tmp_path, [8])
    command = [ferrule.path, "run", "m.onnx", "--input", *["in"] * 5000, "--save", "o"]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as run:
        for _ in range(3):
            run.stdout.readline()
        run.send_signal(stop)
        assert run.wait(60) != 0
    saved = np.load(tmp_path / "o/y.npy")
    assert 3 <= len(saved) < 5000 and (saved == image).all()


def test_saving_takes_no_memory_for_earlier_batches(ferrule, tmp_path):
    album(tmp_path, [8])

    def peak(count):
        words = ["run", "m.onnx", "--resize", "512x512", "--input", *["in"] * count, "--save", "o", "--device", "cpu"]
        # A shell stands between, since a child inherits the peak of a large parent.
        script = '"$@" > /dev/null & while m=$(grep VmHWM /proc/$!/status); do p=$m; sleep 0.01; done; echo $p'
        done = subprocess.run(
            ["sh", "-c", script, "sh", ferrule.path, *words], cwd=tmp_path, capture_output=True, check=True
        )
        assert np.load(tmp_path / "o/y.npy", mmap_mode="r").shape == (count, 512, 512, 3)
        return int(done.stdout.split()[1]) * 1024

    assert peak(200) < 200 * 512 * 512 * 3 / 2


def test_batches_that_stop_agreeing_are_all_numbered(ferrule, tmp_path):
    images = album(tmp_path, [8, 8, 8, 5, 8])
    ferrule("run", "m.onnx", "--input", "in", "--save", "o", cwd=tmp_path)
    assert sorted(os.listdir(tmp_path / "o")) == [f"y.{index}.npy" for index in range(5)]
    for index, image in enumerate(images):
        np.testing.assert_array_equal(np.load(tmp_path / f"o/y.{index}.npy"), [image])


def test_names_that_would_share_a_file_keep_their_own_characters(ferrule, tmp_path):
    names = {"得分": "得分", "类别": "类别", "a/b": "a%2Fb", "a:b": "a%3Ab", "a_b": "a_b", "c/d": "c_d"}
    port = ("float32", [])
    nodes = [helper.make_node("Add", ["x", f"c{i}"], [name]) for i, name in enumerate(names)]
    constants = {f"c{i}": np.float32(i) for i in range(len(names))}
    model = save(tmp_path / "m.onnx", nodes, {"x": port}, dict.fromkeys(names, port), constants)
    assert ferrule.run(model, {"x": np.float32(0)}) == {stem: i for i, stem in enumerate(names.values())}
