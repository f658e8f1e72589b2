"""One module for each framework, which imports it. `teacher.KINDS` says when.

Beam's own model handlers do not fit these formats. The ONNX one needs the `onnx` package, copies the model
through a protobuf of at most 2 GB and gives only the first output; the TensorFlow one needs `tensorflow_hub`;
the PyTorch one takes a tensor for each image, so scaling could not move to the GPU. None says what input its
model takes, and there are none for MXNet or exported programs. `python.HandlerModel` runs a user's handler.
"""
