"""A bank's statement, and a loan's."""

from datetime import date, timedelta
from decimal import Decimal
from random import Random

from ..answers import Magnitude
from ..jobs import Attachment, Draw, rounded, worded

PAYEES = ["ｶｰﾄﾞ ｽｰﾊﾟｰﾏﾙﾔ", "電気料金", "ＡＴＭ引出", "振込 ㈱髙橋商店", "ｶﾞｽﾀﾞｲ", "振込手数料"]
PAYERS = ["振込 ﾔﾏﾀﾞ ﾀﾛｳ", "売上入金", "振込 ㈱山﨑工業"]


@worded(
    "銀行の明細を添付します。{year}年{month}月の出金合計と入金合計を教えてください。△は出金です。",
    "この口座、{year}年の{month}月はいくら出ていって、いくら入ってきた？三角が付いているのが"
    "引き落とされた分です。",
    "帳簿と突き合わせたいので、通帳のデータから{year}年{month}月分だけ、支払い（△表示）と"
    "受け取りの総額をそれぞれ出してもらえますか。",
    "{year}年{month}月の収支を家計簿につけます。添付のうちその月の収入の計と支出の計をお願い。"
    "マイナスは△で書かれています。",
)
def bank_statement(random: Random) -> Draw:
    first = date(2026, random.randint(1, 6), 1)
    month, balance, out, came = first.month + random.randrange(3), 5_000_000, 0, 0
    lines = ["取引日,摘要,金額,残高"]
    for offset in sorted(random.randrange(89) for _ in range(random.randint(260, 380))):
        day, spent = first + timedelta(offset), random.random() < 0.8
        yen = random.randint(110, 48_000) if spent else random.randint(5_000, 190_000)
        balance += -yen if spent else yen
        if day.month == month:
            out, came = (out + yen, came) if spent else (out, came + yen)
        party, sign = (random.choice(PAYEES), "△") if spent else (random.choice(PAYERS), "")
        lines.append(f'{day:%Y/%m/%d},{party},"{sign}{yen:,}","{balance:,}"')
    file = Attachment(f"meisai_{first:%Y%m}.csv", "\r\n".join(lines) + "\r\n", "cp932")
    return Draw({"year": first.year, "month": month}, (Magnitude(out), came), file)


@worded(
    "I borrowed ${amount:,} at {rate}% a year and pay ${payment:,} at the end of each month. "
    "Each month's interest is a twelfth of the rate on the balance, rounded half up to the cent. "
    "What do I owe after {months} payments, and how much interest have I paid by then? "
    "To the cent, please.",
    "We're {months} monthly installments of ${payment:,} into a ${amount:,} mortgage, fixed at "
    "{rate}%. The bank adds rate/12 to the balance (nearest cent, halves up) before taking each "
    "one. Exactly how much principal is left, and how much has gone on interest?",
    "Can you check my lender's figures? Opening balance ${amount:,}, {rate}% nominal annual, "
    "charged monthly in arrears and rounded half up to whole cents, repayments ${payment:,} a "
    "month. I need the exact payoff amount right after repayment {months}, and interest to date.",
    "Thinking of refinancing once I've made payment number {months}. The note was for "
    "${amount:,}; it's ${payment:,} monthly, with {rate}%/12 charged first each month and normal "
    "rounding to pennies. What will remain, and what will the interest have cost me, to the penny?",
)
def loan_balance(random: Random) -> Draw:
    amount, months = random.randrange(90_000, 480_000, 500), random.randint(30, 110)
    rate = Decimal(random.randint(290, 790)) / 100
    payment = int(amount * rate / 1200) + amount // random.randint(450, 800)
    balance, interest = Decimal(amount), Decimal(0)
    for _ in range(months):
        charged = rounded(balance * rate / 1200, 2)
        balance, interest = balance + charged - payment, interest + charged
    values = {"amount": amount, "rate": rate, "payment": payment, "months": months}
    return Draw(values, (balance, interest))
