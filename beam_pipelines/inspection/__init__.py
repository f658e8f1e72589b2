"""Looking into finished datasets: what `preview`, `extract`, `compare` and `report` do, without Beam."""
