"""The columns of each Stripe object in the pinned API version, by the object's own name.

Left out: `client_secret`, which can complete a payment, and embedded lists, which Stripe cuts short.
"""

from mantrix_assets.connectors.http.columns import (
    BOOLEAN,
    DECIMAL,
    INTEGER,
    JSON,
    TEXT,
    UNIX_SECONDS,
    Attribute,
    fields,
)


def _object(
    text: str = "", times: str = "", integers: str = "", decimals: str = "", flags: str = "", json: str = ""
) -> tuple[Attribute, ...]:
    return (
        *fields(TEXT, f"id {text}"),
        *fields(UNIX_SECONDS, times),
        *fields(INTEGER, integers),
        *fields(DECIMAL, decimals),
        *fields(BOOLEAN, flags),
        *fields(JSON, json),
    )


OBJECTS = {
    "account": _object(
        text="business_type country default_currency email type",
        times="created",
        flags="charges_enabled details_submitted payouts_enabled",
        json="business_profile capabilities company controller future_requirements individual metadata "
        "requirements settings tos_acceptance",
    ),
    "customer": _object(
        text="currency default_source description email invoice_prefix name phone tax_exempt test_clock",
        times="created",
        integers="balance next_invoice_sequence",
        flags="delinquent livemode",
        json="address discount invoice_settings metadata preferred_locales shipping",
    ),
    "charge": _object(
        text="application application_fee balance_transaction calculated_statement_descriptor currency "
        "customer description failure_balance_transaction failure_code failure_message invoice on_behalf_of "
        "payment_intent payment_method receipt_email receipt_number receipt_url review source_transfer "
        "statement_descriptor statement_descriptor_suffix status transfer transfer_group",
        times="created",
        integers="amount amount_captured amount_refunded application_fee_amount",
        flags="captured disputed livemode paid refunded",
        json="billing_details fraud_details metadata outcome payment_method_details radar_options shipping "
        "transfer_data",
    ),
    "payment_intent": _object(
        text="application cancellation_reason capture_method confirmation_method currency customer "
        "description invoice latest_charge on_behalf_of payment_method receipt_email review "
        "setup_future_usage statement_descriptor statement_descriptor_suffix status transfer_group",
        times="canceled_at created",
        integers="amount amount_capturable amount_received application_fee_amount",
        flags="livemode",
        json="amount_details automatic_payment_methods last_payment_error metadata next_action "
        "payment_method_options payment_method_types processing shipping transfer_data",
    ),
    "payment_method": _object(
        text="customer type",
        times="created",
        flags="livemode",
        json="acss_debit affirm afterpay_clearpay alipay au_becs_debit bacs_debit bancontact "
        "billing_details blik boleto card card_present cashapp customer_balance eps fpx giropay grabpay "
        "ideal interac_present klarna konbini link metadata oxxo p24 paynow paypal pix promptpay "
        "radar_options sepa_debit sofort us_bank_account wechat_pay zip",
    ),
    "setup_intent": _object(
        text="application cancellation_reason customer description latest_attempt mandate on_behalf_of "
        "payment_method single_use_mandate status usage",
        times="created",
        flags="attach_to_self livemode",
        json="automatic_payment_methods flow_directions last_setup_error metadata next_action "
        "payment_method_options payment_method_types",
    ),
    "refund": _object(
        text="balance_transaction charge currency description failure_balance_transaction failure_reason "
        "instructions_email payment_intent reason receipt_number source_transfer_reversal status "
        "transfer_reversal",
        times="created",
        integers="amount",
        json="metadata next_action",
    ),
    "dispute": _object(
        text="charge currency payment_intent reason status",
        times="created",
        integers="amount",
        flags="is_charge_refundable livemode",
        json="balance_transactions evidence evidence_details metadata payment_method_details",
    ),
    "payout": _object(
        text="balance_transaction currency description destination failure_balance_transaction failure_code "
        "failure_message method original_payout reconciliation_status reversed_by source_type "
        "statement_descriptor status type",
        times="arrival_date created",
        integers="amount",
        flags="automatic livemode",
        json="metadata",
    ),
    "balance_transaction": _object(
        text="currency description reporting_category source status type",
        times="available_on created",
        integers="amount fee net",
        decimals="exchange_rate",
        json="fee_details",
    ),
    "subscription": _object(
        text="application collection_method currency customer default_payment_method default_source "
        "description latest_invoice on_behalf_of pending_setup_intent schedule status test_clock",
        times="billing_cycle_anchor cancel_at canceled_at created current_period_end current_period_start "
        "ended_at next_pending_invoice_item_invoice start_date trial_end trial_start",
        integers="days_until_due",
        decimals="application_fee_percent",
        flags="cancel_at_period_end livemode",
        json="automatic_tax billing_thresholds cancellation_details default_tax_rates discount metadata "
        "pause_collection payment_settings pending_invoice_item_interval pending_update transfer_data "
        "trial_settings",
    ),
    "subscription_item": _object(
        text="subscription",
        times="created",
        integers="quantity",
        json="billing_thresholds metadata price tax_rates",
    ),
    "invoice": _object(
        text="account_country account_name application billing_reason charge collection_method currency "
        "customer customer_email customer_name customer_phone customer_tax_exempt default_payment_method "
        "default_source description footer hosted_invoice_url invoice_pdf latest_revision number "
        "on_behalf_of payment_intent quote receipt_number statement_descriptor status subscription "
        "test_clock",
        times="created due_date effective_at next_payment_attempt period_end period_start webhooks_delivered_at",
        integers="amount_due amount_paid amount_remaining amount_shipping application_fee_amount "
        "attempt_count ending_balance post_payment_credit_notes_amount pre_payment_credit_notes_amount "
        "starting_balance subscription_proration_date subtotal subtotal_excluding_tax tax total "
        "total_excluding_tax",
        flags="attempted auto_advance livemode paid paid_out_of_band",
        json="account_tax_ids automatic_tax custom_fields customer_address customer_shipping "
        "customer_tax_ids default_tax_rates discount discounts from_invoice last_finalization_error "
        "metadata payment_settings rendering_options shipping_cost shipping_details status_transitions "
        "subscription_details threshold_reason total_discount_amounts total_tax_amounts transfer_data",
    ),
    "line_item": _object(
        text="currency description invoice_item subscription subscription_item type",
        integers="amount amount_excluding_tax quantity",
        decimals="unit_amount_excluding_tax",
        flags="discountable livemode proration",
        json="discount_amounts discounts metadata period price proration_details tax_amounts tax_rates",
    ),
    "invoiceitem": _object(
        text="currency customer description invoice subscription subscription_item test_clock",
        times="date",
        integers="amount quantity unit_amount",
        decimals="unit_amount_decimal",
        flags="discountable livemode proration",
        json="discounts metadata period price tax_rates",
    ),
    "credit_note": _object(
        text="currency customer customer_balance_transaction invoice memo number pdf reason refund status type",
        times="created effective_at voided_at",
        integers="amount amount_shipping discount_amount out_of_band_amount subtotal subtotal_excluding_tax "
        "total total_excluding_tax",
        flags="livemode",
        json="discount_amounts metadata shipping_cost tax_amounts",
    ),
    "credit_note_line_item": _object(
        text="description invoice_line_item type",
        integers="amount amount_excluding_tax discount_amount quantity unit_amount",
        decimals="unit_amount_decimal unit_amount_excluding_tax",
        flags="livemode",
        json="discount_amounts tax_amounts tax_rates",
    ),
    "quote": _object(
        text="application collection_method currency customer description footer header invoice number "
        "on_behalf_of status subscription subscription_schedule test_clock",
        times="created expires_at",
        integers="amount_subtotal amount_total application_fee_amount",
        decimals="application_fee_percent",
        flags="livemode",
        json="automatic_tax computed default_tax_rates discounts from_quote invoice_settings metadata "
        "status_transitions subscription_data total_details transfer_data",
    ),
    "item": _object(
        text="currency description",
        integers="amount_discount amount_subtotal amount_tax amount_total quantity",
        json="price",
    ),
    "checkout.session": _object(
        text="billing_address_collection cancel_url client_reference_id currency customer customer_creation "
        "customer_email invoice locale mode payment_intent payment_link payment_method_collection "
        "payment_status recovered_from setup_intent status submit_type subscription success_url url",
        times="created expires_at",
        integers="amount_subtotal amount_total",
        flags="allow_promotion_codes livemode",
        json="after_expiration automatic_tax consent consent_collection currency_conversion custom_fields "
        "custom_text customer_details invoice_creation metadata payment_method_options payment_method_types "
        "phone_number_collection shipping_address_collection shipping_cost shipping_details "
        "shipping_options tax_id_collection total_details",
    ),
    "product": _object(
        text="default_price description name statement_descriptor tax_code unit_label url",
        times="created updated",
        flags="active livemode shippable",
        json="features images metadata package_dimensions",
    ),
    "price": _object(
        text="billing_scheme currency lookup_key nickname product tax_behavior tiers_mode type",
        times="created",
        integers="unit_amount",
        decimals="unit_amount_decimal",
        flags="active livemode",
        json="currency_options custom_unit_amount metadata recurring tiers transform_quantity",
    ),
    "coupon": _object(
        text="currency duration name",
        times="created redeem_by",
        integers="amount_off duration_in_months max_redemptions times_redeemed",
        decimals="percent_off",
        flags="livemode valid",
        json="applies_to currency_options metadata",
    ),
    "promotion_code": _object(
        text="code customer",
        times="created expires_at",
        integers="max_redemptions times_redeemed",
        flags="active livemode",
        json="coupon metadata restrictions",
    ),
    "tax_rate": _object(
        text="country description display_name jurisdiction state tax_type",
        times="created",
        decimals="effective_percentage percentage",
        flags="active inclusive livemode",
        json="metadata",
    ),
    "tax_id": _object(
        text="country customer type value",
        times="created",
        flags="livemode",
        json="verification",
    ),
    "payment_link": _object(
        text="application billing_address_collection currency customer_creation on_behalf_of "
        "payment_method_collection submit_type url",
        integers="application_fee_amount",
        decimals="application_fee_percent",
        flags="active allow_promotion_codes livemode",
        json="after_completion automatic_tax consent_collection custom_fields custom_text invoice_creation "
        "metadata payment_intent_data payment_method_types phone_number_collection "
        "shipping_address_collection shipping_options subscription_data tax_id_collection transfer_data",
    ),
    "review": _object(
        text="billing_zip charge closed_reason ip_address opened_reason payment_intent reason",
        times="created",
        flags="livemode open",
        json="ip_address_location session",
    ),
    "file": _object(
        text="filename purpose title type url",
        times="created expires_at",
        integers="size",
    ),
    "file_link": _object(
        text="file url",
        times="created expires_at",
        flags="expired livemode",
        json="metadata",
    ),
    "event": _object(
        text="account api_version type",
        times="created",
        integers="pending_webhooks",
        flags="livemode",
        json="data request",
    ),
    "plan": _object(
        text="aggregate_usage billing_scheme currency interval nickname product tiers_mode usage_type",
        times="created",
        integers="amount interval_count trial_period_days",
        decimals="amount_decimal",
        flags="active livemode",
        json="metadata tiers transform_usage",
    ),
    "radar.early_fraud_warning": _object(
        text="charge fraud_type payment_intent",
        times="created",
        flags="actionable livemode",
    ),
    "webhook_endpoint": _object(
        text="api_version application description status url",
        times="created",
        flags="livemode",
        json="enabled_events metadata",
    ),
}
