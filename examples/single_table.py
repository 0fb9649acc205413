"""Fit a single table, sample it with and without a condition, and impute its missing values."""

from tabdit import TabDiTSynthesizer, datasets

customers = datasets.make_customers(random_state=0)
syn = TabDiTSynthesizer(max_time=60, random_state=0).fit(customers)

sample = syn.sample(1000)
churned = syn.sample(100, where={"left": True})
imputed = syn.impute(customers.head(100), method="median")

print("New customers:", sample.head(), "\nChurned customers:", churned.head(), sep="\n")
print("\nImputed ages:", imputed[customers.head(100)["age"].isna()], sep="\n")
