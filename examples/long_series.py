"""Fit one long series, a year of hourly readings, and sample two weeks of the next summer."""

from tabdit import TabDiTSynthesizer, datasets

readings = datasets.make_readings(random_state=0)
syn = TabDiTSynthesizer(max_time=60, random_state=0).fit(readings, time="time")

summer = syn.sample(1, length=14 * 24, start="2024-07-01")

print(summer.set_index("time").resample("D").mean().round(1))
