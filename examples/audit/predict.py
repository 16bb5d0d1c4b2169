"""Trains a model on three quarters of adult.csv, and saves its predictions for the rest."""

import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.model_selection import train_test_split

table = pd.read_csv("adult.csv").drop_duplicates()
features = pd.get_dummies(table.drop(columns="income"))
train, test = train_test_split(table.index, test_size=0.25, random_state=0)
model = HistGradientBoostingClassifier(random_state=0).fit(features.loc[train], table.income[train])
held_out = table.loc[test, ["sex", "income"]]
held_out["prediction"] = model.predict(features.loc[test])
held_out.to_csv("predictions.csv", index=False)
