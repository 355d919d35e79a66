"""Writes the two CSV files of docs/tutorial.md, from the Wisconsin breast cancer data that scikit-learn ships."""

from sklearn.datasets import load_breast_cancer

table = load_breast_cancer(as_frame=True).frame
table["malignant"] = 1 - table.pop("target")
new = table[17:22]
table.drop(new.index).to_csv("tumours.csv", index=False)
new.drop(columns="malignant").to_csv("new.csv", index=False)
