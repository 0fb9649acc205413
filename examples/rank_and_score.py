"""Find a tampered transaction among those of held-out clients, and predict their next payees."""

from tabdit import AutoregressiveSynthesizer, datasets, model_selection

child, parent = datasets.make_transactions(200, random_state=0)
train, test, train_parent, clients = model_selection.split_entities(
    child, parent, key="client_id", test_size=0.02, random_state=0
)
syn = AutoregressiveSynthesizer(max_time=60, random_state=0).fit(train, train_parent, key="client_id")

tampered = test.copy()
tampered.loc[tampered.index[10], "amount"] *= 1000
scores = syn.score_samples(tampered, clients)
print(tampered.assign(score=scores).nsmallest(3, "score"))

payees = syn.predict_next(test, clients, column="payee", k=3)
print(payees)
