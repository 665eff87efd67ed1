"""Twelve everyday jobs. Each answer comes from the drawn records, before any file is written."""

from . import dates, geometry, invoices, logs, statements, text

FAMILIES = {
    family.name: family
    for family in (
        dates.delivery_date,
        dates.ticket_deadline,
        invoices.consumption_tax,
        invoices.overdue_invoices,
        statements.bank_statement,
        statements.loan_balance,
        logs.overtime,
        logs.slow_requests,
        geometry.land_area,
        geometry.route_length,
        text.manuscript,
        text.subtitles,
    )
}
