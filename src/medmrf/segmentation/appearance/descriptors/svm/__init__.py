"""The structured SVM, which learns all templates and springs of a part model together."""
