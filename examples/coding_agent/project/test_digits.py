from digits import digit_sum


def test_digit_sum():
    assert digit_sum(1234) == 10
