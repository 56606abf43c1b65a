"""Many sensors: Kafka, a shared model registry and Spark. One sensor needs none of it."""
