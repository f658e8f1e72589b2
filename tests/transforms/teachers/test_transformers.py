"""Hugging Face's vision models, against their own processor and model."""

import io

import numpy as np
import pytest
from PIL import Image

from beam_pipelines import UsageError, open_dataset
from tests.inputs import class_folders
from tests.outputs import convert
from tests.transforms.teachers.test_backends import assert_same
from transforms.errors import SetupError
from transforms.teachers.files import find_model

TINY = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
TINY_VISION = TINY | {"image_size": 32, "patch_size": 16}


@pytest.fixture
def transformers():
    import torch
    import transformers

    torch.manual_seed(0)
    with torch.no_grad():
        yield transformers


@pytest.fixture
def stored(tmp_path, transformers):
    """Gives the stored embeddings, and the stored images as the model's processor prepares them."""
    class_folders(tmp_path / "in", {"a": 2}, (90, 60))
    class_folders(tmp_path / "in", {"b": 1}, (50, 70))

    def run(teacher, **flags):
        convert(tmp_path / "in", tmp_path / "out", teacher=teacher, overwrite=True, **flags)
        records = list(open_dataset(tmp_path / "out"))
        images = [Image.open(io.BytesIO(record.image)) for record in records]
        batch = transformers.AutoImageProcessor.from_pretrained(teacher)(images, return_tensors="pt")
        return np.stack([record.embedding for record in records]), batch

    return run


def saved(folder, model, processor, **details):
    model.save_pretrained(folder, **details)
    processor.save_pretrained(folder)
    return model.eval()


@pytest.mark.frameworks
def test_dinov2_by_name_needs_no_other_flag(transformers, stored):
    embeddings, batch = stored("facebook/dinov2-small")
    assert_same(
        embeddings, transformers.AutoModel.from_pretrained("facebook/dinov2-small")(**batch).pooler_output
    )


@pytest.mark.frameworks
def test_a_classifier_gives_its_class_token_and_not_a_random_pooler(transformers, stored, tmp_path):
    model = transformers.ViTForImageClassification(transformers.ViTConfig(**TINY_VISION, num_labels=3))
    saved(
        tmp_path / "vit",
        model,
        transformers.ViTImageProcessor(size={"height": 32, "width": 32}),
        max_shard_size="20KB",
    )
    features, batch = stored(tmp_path / "vit")
    tokens = model.vit(**batch).last_hidden_state
    assert_same(features, tokens[:, 0])
    assert_same(stored(tmp_path / "vit", teacher_output="logits")[0], model(**batch).logits)
    patches = stored(tmp_path / "vit", teacher_output="patches")[0]
    assert patches.shape == (3, 5, 16)
    assert_same(patches, tokens)


@pytest.mark.frameworks
def test_clip_gives_the_features_that_match_its_texts_and_has_no_logits(transformers, stored, tmp_path):
    model = transformers.CLIPModel(
        transformers.CLIPConfig(text_config=TINY, vision_config=TINY_VISION, projection_dim=8)
    )
    saved(tmp_path / "clip", model, transformers.CLIPImageProcessor(size=32, crop_size=32))
    features, batch = stored(tmp_path / "clip")
    assert_same(features, model.visual_projection(model.vision_model(**batch).pooler_output))
    with pytest.raises(UsageError, match="no weights for classifier"):
        stored(tmp_path / "clip", teacher_output="logits")


@pytest.mark.frameworks
def test_a_folder_may_hold_the_image_processor_inside_that_of_images_and_texts(
    transformers, stored, tmp_path
):
    config = transformers.CLIPConfig(text_config=TINY, vision_config=TINY_VISION, projection_dim=8)
    images = transformers.CLIPImageProcessor(size=32, crop_size=32, image_mean=[0.1, 0.2, 0.3])
    processor = transformers.CLIPProcessor(images, transformers.CLIPTokenizer())
    model = saved(tmp_path / "clip", transformers.CLIPModel(config), processor)
    features, batch = stored(tmp_path / "clip")
    assert_same(features, model.get_image_features(**batch).pooler_output)
    assert "processor_config.json" in [path.name for path in find_model(str(tmp_path / "clip")).paths]


@pytest.mark.frameworks
@pytest.mark.parametrize("name", ["EfficientNet", "Siglip2"])
def test_a_processor_that_we_cannot_follow_prepares_the_images_itself(transformers, stored, tmp_path, name):
    if name == "Siglip2":
        model = transformers.Siglip2VisionModel(transformers.Siglip2VisionConfig(**TINY, num_patches=16))
        processor = transformers.Siglip2ImageProcessor(max_num_patches=16)
    else:
        model = transformers.ViTModel(transformers.ViTConfig(**TINY_VISION))
        processor = transformers.EfficientNetImageProcessor(size={"height": 32, "width": 32})
    saved(tmp_path / "net", model, processor)
    features, batch = stored(tmp_path / "net")
    assert_same(features, model(**batch).pooler_output)
    with pytest.raises(UsageError, match="Only its own processor"):
        stored(tmp_path / "net", teacher_mean=0)


@pytest.mark.frameworks
def test_a_masked_autoencoder_sees_the_whole_image(transformers, stored, tmp_path):
    model = transformers.ViTMAEModel(transformers.ViTMAEConfig(**TINY_VISION, initializer_range=0.5))
    saved(tmp_path / "mae", model, transformers.ViTImageProcessor(size={"height": 32, "width": 32}))
    features, batch = stored(tmp_path / "mae")
    model.config.mask_ratio = 0.0
    assert_same(features, model(**batch).last_hidden_state[:, 0])


@pytest.mark.parametrize("path", ["models/net", "missing/net.onnx", "missing/deeper/net"])
def test_a_mistyped_path_is_not_looked_for_on_the_hub(tmp_path, monkeypatch, path):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "models").mkdir()
    with pytest.raises(SetupError, match="does not exist"):
        find_model(path)
