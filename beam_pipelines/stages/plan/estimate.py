from beam_pipelines.stages.estimate import estimate_bytes as estimate_bytes
