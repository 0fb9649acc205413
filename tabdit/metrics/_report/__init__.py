"""The evaluation report: its scores, verdict, discrepancies and figures."""
