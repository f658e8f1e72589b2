"""Turn image datasets into shuffled, sharded TFRecords with Apache Beam."""
