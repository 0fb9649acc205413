"""Mask a tenth of the amounts of held-out clients, and impute them."""

import numpy as np

from tabdit import TabDiTSynthesizer, datasets, model_selection

child, parent = datasets.make_transactions(200, random_state=0)
train, test, train_parent, clients = model_selection.split_entities(
    child, parent, key="client_id", test_size=0.02, random_state=0
)
syn = TabDiTSynthesizer(max_time=60, random_state=0).fit(train, train_parent, key="client_id")

# The balance determines the amount, so it is masked too.
is_masked = np.random.default_rng(0).random(len(test)) < 0.1
incomplete = test.assign(amount=test["amount"].mask(is_masked), balance=test["balance"].mask(is_masked))
imputed = syn.impute(incomplete, clients, columns=["amount", "balance"])

print(imputed.assign(true_amount=test["amount"])[is_masked].head(10))
