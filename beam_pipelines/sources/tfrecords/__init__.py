"""TFRecord files of `tf.train.Example`, alone or as the folders that some writers arrange them in."""
