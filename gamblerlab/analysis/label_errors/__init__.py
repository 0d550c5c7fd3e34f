"""Finding wrong labels from detections, by learning what planted errors look like."""
