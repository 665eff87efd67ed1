"""Writing an invoice, and chasing the unpaid ones."""

from datetime import date, timedelta
from decimal import Decimal
from random import Random

from ..jobs import Attachment, Draw, worded
from .dates import english

GOODS = {
    8: ["コーヒー豆", "緑茶", "焼き菓子", "はちみつ", "ジャム", "りんごジュース"],
    10: ["紙コップ", "化粧箱", "ワイン", "保冷バッグ", "洗剤", "日本酒"],
}
CUSTOMERS = ["Alder & Co", "Birch Labs", '"Cedar, Inc."', "Dune Media", "Elm Foods", "Fir Tools"]


@worded(
    "請求書を作っています。単価は税抜で、消費税は税率ごとに合計してから1円未満を切り捨てます。"
    "消費税の合計と税込の請求額を出してください。\n{lines}",
    "{lines}\n\nこの仕入れ、支払いは全部でいくらで、そのうち税金は合わせていくら？値段は税別。"
    "端数は8%分と10%分の小計それぞれで一回ずつ切り捨てです。",
    "取引先に出す見積の金額を確認したいです。\n{lines}\n上記は本体価格です。インボイスのルール"
    "どおり端数処理は税率ごとに1回（切り捨て）で、税額の合計と総額をお願いします。",
    "納品書の「消費税計」と「合計（税込）」の欄に入れる数字を教えて。外税で、行ごとではなく"
    "同じ税率の品をまとめて計算し、円未満は捨てます。\n{lines}",
)
def consumption_tax(random: Random) -> Draw:
    items = [
        (name, random.randint(83, 4980), random.randint(3, 48), rate)
        for rate, names in GOODS.items()
        for name in random.sample(names, random.randint(3, 4))
    ]
    random.shuffle(items)
    net = {rate: sum(price * n for _, price, n, its in items if its == rate) for rate in GOODS}
    tax = sum(amount * rate // 100 for rate, amount in net.items())
    line = random.choice(
        ["{0} {1:,}円×{2}（{3}%）", "・{0}　数量{2}　単価{1}円　税率{3}%", "{0}：@{1:,} {2}点 {3}%"]
    )
    lines = "\n".join(line.format(*item) for item in items)
    return Draw({"lines": lines}, (tax, sum(net.values()) + tax))


@worded(
    "Here's our invoice export. As of {day}, how many invoices with a balance left are more than "
    "{days} days past due, and how much is still owed on them? Terms run in calendar days from "
    "the issue date, and some invoices are part paid.",
    "I'm sending accounts to collections on {day}: anything not fully paid whose due date (issue "
    "date plus the net days) is over {days} days behind us by then. What's the unpaid total, and "
    "how many invoices is that?",
    "The auditor wants the count and the outstanding value, net of payments, of open receivables "
    "that were late by more than {days} days at {day}. Lateness starts when the Net terms, "
    "counted from issue, run out. Ledger attached.",
    "How much are customers sitting on? Take {day} as today and only count bills that should "
    "have been settled over {days} days ago, going by when they were issued and their terms. "
    "Subtract what they've paid, skip the settled ones, and tell me how many bills too.",
)
def overdue_invoices(random: Random) -> Draw:
    day, days = date(2026, 1, 1) + timedelta(random.randrange(270)), random.choice([30, 45, 60, 90])
    lines, owed = ["Invoice,Customer,Issued,Terms,Amount,Paid"], []
    ages = sorted((random.randint(1, 300) for _ in range(random.randint(220, 320))), reverse=True)
    for number, age in enumerate(ages, 4001):
        terms, cents = random.choice([15, 30, 45, 60]), random.randint(8_000, 900_000)
        paid = random.choice([0, cents, cents, random.randrange(cents)])
        if age - terms > days and paid < cents:
            owed.append(cents - paid)
        lines.append(
            f"INV{number},{random.choice(CUSTOMERS)},{day - timedelta(age)},Net {terms},"
            f'"${cents / 100:,.2f}","${paid / 100:,.2f}"'
        )
    file = Attachment(f"invoices_{day:%Y%m}.csv", "\n".join(lines) + "\n")
    return Draw({"day": english(day), "days": days}, (len(owed), Decimal(sum(owed)) / 100), file)
