"""Distils a teacher's stored logits into a PyTorch student: python -m examples.train_torch DATASET"""

from __future__ import annotations

import argparse

import torch
from torch import nn
from torch.utils.data import DataLoader

from beam_pipelines import open_dataset

TEMPERATURE = 2


def train(path: str, epochs: int = 12, workers: int = 0) -> tuple[nn.Module, float]:
    """The student, which never sees a label, and its accuracy on the validation split."""
    torch.manual_seed(0)
    dataset = open_dataset(path, "train")
    batches = dataset.torch_dataset(batch_size=20, fields=("image", "embedding"), normalize="dataset")
    training = DataLoader(batches, batch_size=None, num_workers=workers)
    validation = open_dataset(path, "val").torch_dataset(normalize="dataset", shuffle=False)

    student = nn.Sequential(
        *(nn.Conv2d(3, 16, 3, stride=2), nn.ReLU()),
        *(nn.Conv2d(16, 24, 3, stride=2), nn.ReLU()),
        *(nn.Conv2d(24, 24, 3), nn.ReLU()),
        *(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(24, len(dataset.classes))),
    )
    optimizer = torch.optim.Adam(student.parameters(), 0.01)
    rate = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, epochs * len(training))
    for _ in range(epochs):
        for images, logits in training:
            loss = nn.functional.cross_entropy(
                student(images) / TEMPERATURE, (logits / TEMPERATURE).softmax(1)
            )
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            rate.step()

    with torch.no_grad():
        hits = torch.cat([student(images).argmax(1) == labels for images, labels in validation])
    return student, hits.float().mean().item()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset")
    parser.add_argument("--workers", type=int, default=0, help="processes that read and decode")
    arguments = parser.parse_args()
    _, accuracy = train(arguments.dataset, workers=arguments.workers)
    print(f"Validation accuracy: {accuracy:.2f}")
