"""Forecast two days of a building's load from a weather forecast, and plot the prediction intervals."""

from tabdit import TabDiTSynthesizer, datasets, plot

readings = datasets.make_readings(120, random_state=0)
history = readings[:-48]
actual = readings[-48:]
syn = TabDiTSynthesizer(max_time=60, random_state=0).fit(history, time="time")

# Without future covariates, pass horizon=48 in place of future.
draws = syn.forecast(history.tail(7 * 24), future=actual[["time", "temperature"]], n_draws=50)

print(draws.groupby("time")["load"].quantile([0.1, 0.5, 0.9]).unstack().head(12))
plot.forecast(history, draws, "load", actual=actual).figure.savefig("forecast.png")
