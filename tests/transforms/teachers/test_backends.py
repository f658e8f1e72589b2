"""Each backend in a whole job, against its framework run directly on the stored images."""

import io
import os
import pickle
import runpy
import subprocess
import zipfile

import numpy as np
import pytest
from PIL import Image

from beam_pipelines import UsageError, open_dataset
from tests.inputs import class_folders
from tests.outputs import convert, run_command
from transforms.teachers import Teacher, hub
from transforms.teachers.files import find_model
from transforms.teachers.inference import LoadedTeacher

WIDTH, HEIGHT = 20, 16


@pytest.fixture
def stored(tmp_path):
    """Converts seven images, in fours. Gives them as stored (NHWC, float32), and their embeddings."""
    class_folders(tmp_path / "in", {"a": 4, "b": 3}, (40, 30))

    def run(teacher, size=f"{WIDTH},{HEIGHT}", **flags):
        settings = {"ops": f"resize({size})", "quality": 60, "teacher_batch_size": 4, "overwrite": True}
        scaling = {} if str(teacher).startswith("timm/") else {"teacher_mean": 127.5, "teacher_scale": 128}
        convert(tmp_path / "in", tmp_path / "out", teacher=teacher, **settings | scaling | flags)
        return read(tmp_path / "out")

    return run


def read(folder):
    records = list(open_dataset(folder))
    images = np.stack([np.asarray(Image.open(io.BytesIO(record.image)), np.float32) for record in records])
    return images, np.stack([record.embedding for record in records])


def scaled(images):
    return (images - 127.5) / 128


def nchw(images):
    return np.ascontiguousarray(images.transpose(0, 3, 1, 2))


def assert_same(found, expected, tolerance=1e-4):
    """Within `tolerance` of the largest value, which is far less than two images differ by."""
    expected = np.asarray(expected)
    allowed = tolerance * np.abs(expected).max()
    assert np.abs(expected[0] - expected[1]).max() > 3 * allowed
    np.testing.assert_allclose(found, expected, rtol=0, atol=allowed)


def keras_net(keras, *more):
    keras.utils.set_random_seed(0)
    layers = keras.layers
    body = [layers.Conv2D(4, 3), layers.BatchNormalization(), layers.Dropout(0.5), layers.Flatten()]
    value = image = keras.Input((HEIGHT, WIDTH, 3))
    for layer in [*body, *more, layers.Dense(6, name="embedding"), layers.Dense(3, name="logits")]:
        value = layer(value)
    return keras.Model(image, value)


@pytest.mark.parametrize(
    ("package", "name"),
    [
        ("keras", "net.keras"),
        ("keras", "net.h5"),
        pytest.param("tf_keras", "net.h5", marks=pytest.mark.frameworks),
    ],
)
class TestKeras:
    def test_matches_keras(self, stored, tmp_path, package, name):
        keras = __import__(package)
        net = keras_net(keras)
        net.save(str(tmp_path / name))
        images, found = stored(tmp_path / name)
        assert_same(found, net(scaled(images)))
        images, found = stored(tmp_path / name, teacher_output="embedding")
        assert_same(found, keras.Model(net.input, net.get_layer("embedding").output)(scaled(images)))

    def test_runs_a_lambda_only_if_trusted(self, stored, tmp_path, package, name):
        keras = __import__(package)
        net = keras_net(keras, keras.layers.Lambda(lambda x: x * 2, output_shape=(14 * 18 * 4,)))
        net.save(str(tmp_path / name))
        with pytest.raises(UsageError, match="add --teacher_trusted"):
            stored(tmp_path / name)
        images, found = stored(tmp_path / name, teacher_trusted=True)
        assert_same(found, net(scaled(images)))


def test_a_saved_model_matches_tensorflow(tf, stored, tmp_path):
    net = tf.Module()
    net.weights = tf.Variable(np.random.default_rng(0).normal(size=(HEIGHT * WIDTH * 3, 5)), dtype="float32")

    @tf.function(input_signature=[tf.TensorSpec([None, HEIGHT, WIDTH, 3])])
    def serve(image):
        logits = tf.reshape(image, [-1, HEIGHT * WIDTH * 3]) @ net.weights
        return {"logits": logits, "best": tf.argmax(logits, 1)}

    tf.saved_model.save(net, str(tmp_path / "net"), serve)
    with pytest.raises(UsageError, match="gives best, logits. Choose one with --teacher_output"):
        stored(tmp_path / "net")
    images, found = stored(tmp_path / "net", teacher_output="logits")
    assert_same(found, serve(scaled(images))["logits"])


@pytest.mark.frameworks
class TestOnnx:
    @staticmethod
    def save(path, batch, **details):
        import onnx
        from onnx import helper, numpy_helper

        def tensor(name, shape):
            return helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)

        weights = np.random.default_rng(0).normal(size=(3 * HEIGHT * WIDTH, 5)).astype(np.float32)
        graph = helper.make_graph(
            [
                helper.make_node("Flatten", ["image"], ["flat"]),
                helper.make_node("MatMul", ["flat", "weights"], ["embedding"]),
                helper.make_node("Sin", ["embedding"], ["logits"]),
            ],
            "net",
            [tensor("image", [batch, 3, HEIGHT, WIDTH])],
            [tensor("embedding", [batch, 5]), tensor("logits", [batch, 5])],
            [numpy_helper.from_array(weights, "weights")],
        )
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
        onnx.save(model, str(path), **details)
        return path

    @pytest.mark.parametrize("batch", ["N", 1, 3])
    def test_matches_onnx_runtime(self, stored, tmp_path, batch):
        import onnxruntime

        session = onnxruntime.InferenceSession(str(self.save(tmp_path / "free.onnx", "N")))
        path = self.save(tmp_path / "net.onnx", batch, save_as_external_data=True, location="net.onnx.data")
        images, found = stored(path)
        assert_same(found, session.run(None, {"image": nchw(scaled(images))})[0])
        images, found = stored(path, teacher_output="logits", teacher_bgr=True, teacher_scale=127.5)
        assert_same(found, session.run(None, {"image": nchw((images[..., ::-1] - 127.5) / 127.5)})[1])

    def test_weights_in_a_file_of_any_name_are_part_of_the_model(self, tmp_path):
        path = self.save(tmp_path / "net.onnx", "N", save_as_external_data=True, location="weights.bin")
        sha256 = find_model(str(path)).checked_sha256(None)
        (tmp_path / "weights.bin").write_bytes(bytes((tmp_path / "weights.bin").stat().st_size))
        assert find_model(str(path)).checked_sha256(None) != sha256

    def test_says_what_is_wrong(self, stored, tmp_path):
        path = self.save(tmp_path / "net.onnx", "N")
        with pytest.raises(UsageError, match="Did you mean 'logits'"):
            stored(path, teacher_output="logit")
        with pytest.raises(UsageError, match="fails on 8x8 images .* Check --teacher_size"):
            stored(path, teacher_size=8)
        path.write_bytes(path.read_bytes()[:100])
        with pytest.raises(UsageError, match="net.onnx cannot be loaded as onnx"):
            stored(path)


@pytest.mark.frameworks
@pytest.mark.filterwarnings("ignore:.*torch.jit")
class TestTorch:
    @pytest.fixture
    def torch(self):
        import torch

        torch.manual_seed(0)
        with torch.no_grad():
            yield torch

    @pytest.fixture
    def net(self, torch):
        class Net(torch.nn.Module):
            """Returns an embedding and its norm, and flattens with `view`, as face models do."""

            def __init__(self):
                super().__init__()
                self.body = torch.nn.Sequential(torch.nn.Conv2d(3, 4, 3), torch.nn.BatchNorm2d(4))
                self.head = torch.nn.Linear(14 * 18 * 4, 6)

            def forward(self, x):
                embedding = self.head(self.body(x).view(x.size(0), -1))
                return embedding, embedding.norm(dim=1)

        return Net().eval()

    def test_torchscript_matches_pytorch(self, torch, net, stored, tmp_path):
        from torch.jit._trace import trace

        trace(net, torch.zeros(2, 3, HEIGHT, WIDTH)).save(str(path := tmp_path / "net.pt"))
        with pytest.raises(UsageError, match="shapes cannot be multiplied.* Check --teacher_size"):
            stored(path, size="8")
        images, found = stored(path, teacher_bgr=True, teacher_mean="100,110,120")
        batch = torch.tensor(nchw((images[..., ::-1] - np.float32([100, 110, 120])) / 128))
        assert_same(found, net(batch)[0])
        images, found = stored(path, teacher_size="20x16", teacher_output=1, teacher_half=True)
        assert_same(found, net(torch.tensor(nchw(scaled(images))))[1][:, None], 3e-3)

    @pytest.mark.parametrize("dynamic", [False, True])
    def test_an_exported_program_matches_pytorch(self, torch, net, stored, tmp_path, dynamic):
        shapes = [{0: torch.export.Dim("batch")}] if dynamic else None
        program = torch.export.export(net, (torch.zeros(3, 3, HEIGHT, WIDTH),), dynamic_shapes=shapes)
        torch.export.save(program, tmp_path / "net.pt2")
        for half, tolerance in ((False, 1e-4), (True, 3e-3)):
            images, found = stored(tmp_path / "net.pt2", teacher_half=half)
            assert_same(found, net(torch.tensor(nchw(scaled(images))))[0], tolerance)

    def test_pickled_code_is_not_run(self, torch, net, stored, tmp_path):
        class Marker:
            def __reduce__(self):
                return os.mkdir, (str(tmp_path / "ran"),)

        (tmp_path / "net.pth").write_bytes(pickle.dumps(Marker()))
        with pytest.raises(UsageError, match="a checkpoint that needs the model's code"):
            stored(tmp_path / "net.pth")
        torch.export.save(torch.export.export(net, (torch.zeros(2, 3, HEIGHT, WIDTH),)), good := io.BytesIO())
        torch.save(Marker(), marker := io.BytesIO())
        with zipfile.ZipFile(good) as old, zipfile.ZipFile(tmp_path / "net.pt2", "w") as new:
            for name in old.namelist():
                new.writestr(name, marker.getvalue() if "sample_inputs" in name else old.read(name))
        with pytest.raises(UsageError, match="--teacher_trusted"):
            stored(tmp_path / "net.pt2")
        assert not (tmp_path / "ran").exists()

    def test_a_module_in_a_function_is_known_by_its_weights(self, torch, net, tmp_path):
        def teacher(batch):
            return net(torch.from_numpy(batch))

        class_folders(tmp_path / "in", {"a": 2})
        flags = {"teacher": teacher, "teacher_size": "20x16", "teacher_layout": "NCHW"}
        convert(tmp_path / "in", tmp_path / "out", **flags)
        convert(tmp_path / "in", tmp_path / "out", **flags)
        net.head.bias += 1
        with pytest.raises(UsageError, match="--teacher has changed"):
            convert(tmp_path / "in", tmp_path / "out", **flags)

    def test_the_pretrained_resnet_matches_timm(self, torch, stored):
        import timm
        from torchvision.transforms.functional import normalize

        net = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
        images, logits = stored("timm/resnet18.a1_in1k", 224, teacher_output="logits")
        batch = normalize(torch.tensor(nchw(images)) / 255, (0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
        assert_same(logits, net(batch))
        net.reset_classifier(0)
        assert_same(stored("timm/resnet18.a1_in1k", 224)[1], net(batch))


_MXNET_MODEL = """
import sys, numpy as np
np.bool = bool
import mxnet as mx

prefix = sys.argv[1]
if len(sys.argv) == 2:
    net = mx.sym.Convolution((mx.sym.var("data") - 127.5) / 128, kernel=(5, 5), stride=(4, 4), num_filter=4)
    net = mx.sym.BatchNorm(mx.sym.FullyConnected(net, num_hidden=6), name="fc1")
    module = mx.mod.Module(mx.sym.SoftmaxOutput(mx.sym.FullyConnected(net, num_hidden=3), name="softmax"))
    module.bind([("data", (1, 3, 112, 112))], [("softmax_label", (1,))])
    module.init_params(mx.init.Xavier())
    module.save_checkpoint(prefix, 3)
else:
    batch = np.load(sys.argv[2])
    symbol, weights, states = mx.model.load_checkpoint(prefix, 3)
    module = mx.mod.Module(symbol.get_internals()["fc1_output"], label_names=None)
    module.bind([("data", batch.shape)], for_training=False)
    module.set_params(weights, states, allow_extra=True)
    np.save(sys.argv[2], module.predict(mx.nd.array(batch)).asnumpy())
"""


def test_an_mxnet_checkpoint_matches_mxnet(mxnet_python, tmp_path):
    def python(*arguments):
        done = subprocess.run([mxnet_python, *map(str, arguments)], capture_output=True, text=True)
        assert done.returncode == 0, done.stderr

    class_folders(tmp_path / "in", {"a": 4, "b": 3}, (112, 112))
    python("-c", _MXNET_MODEL, tmp_path / "net")
    job = f"--input={tmp_path}/in", f"--output={tmp_path}/out", f"--teacher={tmp_path}/net,3"
    python("-m", "beam_pipelines.convert", *job, "--teacher_batch_size=4", "--direct_num_workers=1")
    images, found = read(tmp_path / "out")
    np.save(tmp_path / "batch.npy", nchw(images))
    python("-c", _MXNET_MODEL, tmp_path / "net", tmp_path / "batch.npy")
    assert_same(found, np.load(tmp_path / "batch.npy"))
    # At a size that is not that of faces, the model's first nodes must show that it takes 0 to 255.
    python(
        "-m", "beam_pipelines.convert", *job, "--teacher_size=110", "--overwrite", "--direct_num_workers=1"
    )
    assert "110x110, RGB, NCHW, 0 to 255" in open_dataset(tmp_path / "out").manifest.teacher.settings


_CUSTOM_LAYER = """
import keras

class Doubled(keras.layers.Layer):
    def call(self, x):
        return 2 * x
"""


@pytest.mark.parametrize("name", ["net.keras", "net.h5"])
def test_a_custom_keras_layer_comes_from_the_module_that_the_error_asks_for(tf, stored, tmp_path, name):
    (module := tmp_path / "own_layers.py").write_text(_CUSTOM_LAYER)
    layers = [tf.keras.layers.GlobalAveragePooling2D(), runpy.run_path(str(module))["Doubled"]()]
    tf.keras.Sequential([tf.keras.Input((HEIGHT, WIDTH, 3)), *layers]).save(tmp_path / name)
    with pytest.raises(UsageError, match="needs Doubled.*--teacher_import"):
        stored(tmp_path / name)
    images, embeddings = stored(tmp_path / name, teacher_import=str(module))
    assert_same(embeddings, 2 * scaled(images).mean(axis=(1, 2)))


@pytest.mark.frameworks
def test_a_timm_name_means_what_its_registry_says_and_not_what_the_repository_does(tmp_path, monkeypatch):
    import timm
    import torch
    from timm.models._hub import save_for_hf

    name, theirs = "vit_base_patch32_clip_quickgelu_224.openai", "vit_base_patch32_clip_224.openai"
    save_for_hf(timm.create_model(theirs), tmp_path / "abc", safe_serialization=True)
    monkeypatch.setattr(hub, "_download", lambda kind, repository, revision: folders[repository])
    folders = {f"timm/{theirs}": tmp_path / "abc"}
    images = np.random.default_rng(0).integers(0, 256, (2, 224, 224, 3), np.uint8)
    found = LoadedTeacher(Teacher(find_model(f"timm/{name}@abc").reference, output="logits")).outputs(images)
    net = timm.create_model(name, checkpoint_path=tmp_path / "abc/model.safetensors").eval()
    batch = nchw((images / 255 - net.pretrained_cfg["mean"]) / net.pretrained_cfg["std"])
    with torch.no_grad():
        assert_same(found, net(torch.tensor(batch).float()))


def test_a_keras_file_whose_weights_start_where_hdf5_looks_is_still_a_zip(tf, stored, tmp_path):
    net = keras_net(tf.keras)
    net.save(tmp_path / "first.keras")
    with (
        zipfile.ZipFile(tmp_path / "first.keras") as old,
        zipfile.ZipFile(tmp_path / "net.keras", "w") as new,
    ):
        new.writestr("pad", bytes(512 - 2 * 30 - len("pad") - len("model.weights.h5")))
        for name in sorted(old.namelist(), reverse=True):
            new.writestr(name, old.read(name))
    assert (tmp_path / "net.keras").read_bytes().find(b"\x89HDF") == 512
    images, found = stored(tmp_path / "net.keras")
    assert_same(found, net(scaled(images)))


@pytest.mark.frameworks
def test_a_keras_file_runs_on_the_backend_that_the_user_has_set(tf, tmp_path, monkeypatch):
    class_folders(tmp_path / "in", {"a": 3}, (WIDTH, HEIGHT))
    net = keras_net(tf.keras)
    layers = [tf.keras.Input((HEIGHT, WIDTH, 3)), tf.keras.layers.Rescaling(1 / 255), net]
    tf.keras.Sequential(layers).save(tmp_path / "net.keras")
    monkeypatch.setenv("KERAS_BACKEND", "torch")
    job = "--input=in", "--output=out", "--teacher=net.keras", "--direct_num_workers=1"
    done = run_command("convert", *job, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    images, found = read(tmp_path / "out")
    assert_same(found, net(images / 255))


@pytest.mark.frameworks
@pytest.mark.parametrize(
    "settings",
    [
        {"crop_pct": 0.8, "interpolation": "bilinear"},
        {"crop_pct": 0.9, "crop_mode": "squash"},
        {"crop_mode": "border"},
        {"input_size": (1, 32, 48), "mean": (0.4,), "std": (0.2,)},
    ],
    ids=["centre", "squash", "border", "grey"],
)
def test_a_timm_model_gets_what_its_own_transform_gives(tmp_path, settings):
    import timm
    import torch
    from timm.models._hub import save_for_hf

    settings = {"input_size": (3, 64, 64)} | settings
    channels = settings["input_size"][0]
    net = timm.create_model("test_resnet", in_chans=channels, pretrained_cfg_overlay=settings).eval()
    save_for_hf(net, tmp_path / "net", model_args={"in_chans": channels}, safe_serialization=True)
    class_folders(tmp_path / "in", {"a": 2}, (150, 70))
    class_folders(tmp_path / "in", {"b": 1}, (40, 90))
    convert(tmp_path / "in", tmp_path / "out", teacher=tmp_path / "net", teacher_output="logits")
    records = list(open_dataset(tmp_path / "out"))
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(net))
    images = [Image.open(io.BytesIO(each.image)).convert("RGB" if channels == 3 else "L") for each in records]
    with torch.no_grad():
        expected = net(torch.stack(list(map(transform, images))))
    assert_same(np.stack([record.embedding for record in records]), expected, 1e-3)
