"""Trains a Keras classifier on converted shapes: python -m examples.train_keras DATASET MODEL.keras"""

from __future__ import annotations

import argparse

import keras
import tensorflow as tf

from beam_pipelines import open_dataset


def train(path: str, epochs: int = 12) -> tuple[keras.Model, float]:
    """The model, which gives logits, and its accuracy on the validation split."""
    keras.utils.set_random_seed(0)
    dataset = open_dataset(path, "train")
    training = dataset.tf_dataset(batch_size=20, map_image=tf.image.random_flip_left_right)
    validation = open_dataset(path, "val").tf_dataset(shuffle=False)

    model = keras.Sequential(
        [
            keras.Input(training.element_spec[0].shape[1:]),
            keras.layers.Rescaling(1 / 127.5, -1),  # In the model, a job that it teaches can see this.
            keras.layers.Conv2D(16, 3, strides=2, activation="relu"),
            keras.layers.Conv2D(32, 3, strides=2, activation="relu"),
            keras.layers.Conv2D(32, 3, activation="relu"),
            keras.layers.GlobalAveragePooling2D(),
            keras.layers.Dense(len(dataset.classes)),
        ]
    )
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    rate = keras.optimizers.schedules.CosineDecay(0.01, epochs * len(training))
    model.compile(keras.optimizers.Adam(rate), loss, metrics=["accuracy"])
    model.fit(training, epochs=epochs, shuffle=False, verbose=2)
    return model, model.evaluate(validation, verbose=0)[1]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset")
    parser.add_argument("model")
    arguments = parser.parse_args()
    model, accuracy = train(arguments.dataset)
    model.save(arguments.model)
    print(f"Validation accuracy: {accuracy:.2f}")
