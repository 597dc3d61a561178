"""Convert user arguments to kernel batches: `arrays` converts one argument, and `batch_builder` aligns them."""
