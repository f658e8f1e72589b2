"""Statistics on the scale 0 to 1, as torchvision publishes them; Lab; and whitening."""

import numpy as np
import pytest

from beam_pipelines import UsageError, open_dataset
from tests.beam_pipelines.reading.loaders.data import pixels_of, write_dataset

MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
pytestmark = pytest.mark.filterwarnings("error:normalize=")


def stacked(dataset):
    return np.stack([record.pixels() for record in dataset]).astype(float)


def as_float(framework, divisor):
    if framework.name != "tf":
        return lambda image: image / divisor
    import tensorflow as tf

    return lambda image: tf.cast(image, tf.float32) / divisor


@pytest.mark.parametrize("is_mapped", [False, True])
def test_they_are_scaled_to_the_pixels_with_a_warning(framework, dataset, is_mapped):
    map_image = as_float(framework, 1) if is_mapped else None
    with pytest.warns(UserWarning, match="multiplied by 255"):
        found = framework.whole(dataset, fields="image", normalize=(MEAN, STD), map_image=map_image)
    np.testing.assert_allclose(found, (stacked(dataset) / 255 - MEAN) / STD, atol=1e-5)


def test_they_stand_where_map_image_has_scaled_the_pixels(framework, dataset):
    found = framework.whole(
        dataset, fields="image", normalize=(MEAN, STD), map_image=as_float(framework, 255)
    )
    np.testing.assert_allclose(found, (stacked(dataset) / 255 - MEAN) / STD, atol=1e-5)


@pytest.mark.parametrize("normalize", ["imagenet", "dataset"])
def test_a_named_scaling_after_that_of_map_image_is_refused(framework, dataset, normalize):
    with pytest.raises(UsageError, match="would scale them again"):
        framework.loader(dataset, normalize=normalize, map_image=as_float(framework, 255))
    framework.loader(dataset, normalize=normalize, map_image=as_float(framework, 1.5))


def test_zero_and_one_only_make_floats(framework, dataset):
    np.testing.assert_array_equal(
        framework.whole(dataset, fields="image", normalize=(0, 1)), stacked(dataset)
    )


def test_they_stand_for_images_of_zeros_and_ones(framework, tmp_path):
    dataset = open_dataset(write_dataset(tmp_path, {"a/0.png": pixels_of("mask") % 2}))
    found = framework.whole(dataset, fields="image", normalize=(0.5, 0.5))
    np.testing.assert_array_equal(found, stacked(dataset) * 2 - 1)


def test_imagenet_names_them(framework, dataset):
    found = framework.whole(dataset, fields="image", normalize="imagenet")
    np.testing.assert_allclose(found, (stacked(dataset) / 255 - MEAN) / STD, atol=1e-5)


def test_lab_is_scikit_images(framework, dataset):
    expected = pytest.importorskip("skimage.color").rgb2lab(stacked(dataset) / 255)
    for map_image in (None, as_float(framework, 1)):
        found = framework.whole(dataset, fields="image", color_space="lab", map_image=map_image)
        np.testing.assert_allclose(found, expected, atol=1e-3)
    found = framework.whole(dataset, fields="image", color_space="lab", normalize="dataset")
    np.testing.assert_allclose(
        found, (expected - expected.mean((0, 1, 2))) / expected.std((0, 1, 2)), atol=1e-4
    )


def test_zca_is_kerass_and_is_fitted_to_the_training_split(tf, framework, folder):
    training, validation = (
        stacked(open_dataset(folder, split))[:, 2:4, 3:5] / 255 for split in ("train", "val")
    )
    keras = tf.keras.preprocessing.image.ImageDataGenerator(featurewise_center=True, zca_whitening=True)
    keras.fit(training)
    found = framework.whole(
        open_dataset(folder, "val"), fields="image", ops="center_crop(2)", normalize="zca"
    )
    np.testing.assert_allclose(found, [keras.standardize(image) for image in validation], atol=1e-3)
