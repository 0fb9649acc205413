"""Oversample a minority class inside a pipeline. It needs imbalanced-learn."""

from imblearn.pipeline import make_pipeline
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import classification_report
from sklearn.model_selection import train_test_split

from tabdit import Oversampler, datasets

X = datasets.make_customers(random_state=0).astype({"plan": "category"})
y = X.pop("left")
X_train, X_test, y_train, y_test = train_test_split(X, y, stratify=y, random_state=0)

classifier = HistGradientBoostingClassifier(max_depth=3, random_state=0)
print(
    "Imbalanced:", classification_report(y_test, classifier.fit(X_train, y_train).predict(X_test)), sep="\n"
)

pipeline = make_pipeline(Oversampler(sampling_strategy=0.5, random_state=0), classifier).fit(X_train, y_train)
print("Rebalanced:", classification_report(y_test, pipeline.predict(X_test)), sep="\n")
