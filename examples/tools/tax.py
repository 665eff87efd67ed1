def tax(yen: int, percent: int = 10) -> int:
    """The consumption tax on an amount, rounded down.

    Args:
        yen: The amount before tax.
        percent: The rate.
    """
    return yen * percent // 100
