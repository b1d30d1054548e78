"""Which steps can be judged, the detectors, and the incidents that they open and end."""
