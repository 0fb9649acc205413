"""Fit a simulated bank, sample new clients, evaluate the sample and save a report."""

from pathlib import Path

from tabdit import TabDiTSynthesizer, datasets, metrics, model_selection

KEY = "client_id"
OUTPUT_DIRECTORY = Path("demo-output")


def main() -> None:
    child, parent = datasets.make_transactions(800, random_state=0)
    train_child, test_child, train_parent, _ = model_selection.split_entities(
        child, parent, key=KEY, test_size=0.25, random_state=0
    )
    print(f"Fitting {len(train_child):,} transactions of {len(train_parent):,} clients")
    syn = TabDiTSynthesizer(max_time=100, random_state=0).fit(train_child, train_parent, key=KEY)
    print("\nConstraints that every sample satisfies:", *syn.rules_, sep="\n  ")

    clients = syn.sample_parents(len(train_parent))
    transactions = syn.sample(clients)
    print("\nNew clients:", clients.head(3), "\nTheir transactions:", transactions.head(10), sep="\n")

    report = metrics.report(
        train_child,
        transactions,
        key=KEY,
        parent=train_parent,
        synthetic_parent=clients,
        holdout=test_child,
        random_state=0,
    )
    print("", report, sep="\n")
    OUTPUT_DIRECTORY.mkdir(exist_ok=True)
    syn.save(OUTPUT_DIRECTORY / "bank.tabdit")
    report.save(OUTPUT_DIRECTORY / "report.html")
    print(f"\nThe model and the report are in {OUTPUT_DIRECTORY}/")


if __name__ == "__main__":
    main()
