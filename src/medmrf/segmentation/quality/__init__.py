"""How far an outline can be believed, judged without the truth."""
