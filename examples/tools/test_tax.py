from tax import tax


def test_the_usual_rate():
    assert tax(1200) == 120


def test_a_reduced_rate_is_rounded_down():
    assert tax(999, percent=8) == 79
