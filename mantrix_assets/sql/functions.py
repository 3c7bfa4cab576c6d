"""What is known about DuckDB's functions. One that is not listed here is assumed to be anything."""


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# DuckDB's own `stability` cannot serve: it calls `current_localtimestamp` no more volatile than `year`.
IMMUTABLE = _names("""
    != !~~ !~~* % & && * ** + - ->> / // < << <= <@ = > >= >> @ @> ^ ^@ | || ~ ~~ ~~* ~~~ abs acos add age
    array_append array_cat array_concat array_contains array_extract array_has array_has_all array_has_any
    array_length array_position array_prepend array_slice array_sort array_to_json array_to_string ascii asin atan
    atan2 base64 bit_count bit_length cardinality cbrt ceil ceiling century char_length character_length chr concat
    concat_ws contains cos cot date_add date_diff date_part date_sub date_trunc datediff datepart datetrunc day
    dayname dayofmonth dayofweek dayofyear decade decimal_division decode degrees divide element_at encode ends_with
    epoch epoch_ms epoch_ns epoch_us error exp flatten floor format from_base64 from_hex from_json from_json_strict
    gcd generate_series greatest hex hour if ilike_escape instr invoke isfinite isinf isnan isodow isoyear json
    json_array json_array_length json_contains json_exists json_extract json_extract_path json_extract_path_text
    json_extract_string json_keys json_merge_patch json_object json_quote json_strip_nulls json_transform json_type
    json_valid json_value last_day lcase lcm least left len length levenshtein like_escape list_aggregate
    list_append list_apply list_avg list_cat list_concat list_contains list_count list_distinct list_element
    list_extract list_filter list_first list_has list_has_all list_has_any list_last list_max list_min list_position
    list_prepend list_reduce list_reverse list_slice list_sort list_sum list_transform list_unique list_value ln log
    log10 log2 lower lpad ltrim make_date make_time make_timestamp make_timestamptz map map_contains map_entries
    map_extract map_from_entries map_keys map_values md5 md5_number microsecond millisecond minute mod month
    monthname multiply nfc_normalize not_ilike_escape not_like_escape nullif octet_length overlay pi position pow
    power prefix printf quarter radians range regexp_escape regexp_extract regexp_extract_all regexp_full_match
    regexp_matches regexp_replace regexp_split_to_array repeat replace reverse right round round_even row
    row_to_json rpad rtrim second sha1 sha256 sign sin split split_part sqrt starts_with str_split strftime
    string_split string_split_regex string_to_array strip_accents strlen strpos strptime struct_extract
    struct_insert struct_pack substr substring subtract suffix tan time_bucket timezone to_base64 to_days to_hex
    to_hours to_json to_microseconds to_milliseconds to_minutes to_months to_quarters to_seconds to_timestamp
    to_weeks to_years translate trim trunc try_strptime typeof ucase unhex unicode upper url_decode url_encode week
    weekday weekofyear xor year yearweek
""")

LOAD_STAMPS = _names("now current_timestamp get_current_timestamp transaction_timestamp")
VOLATILE = LOAD_STAMPS | _names("""
    ago current_date current_localtime current_localtimestamp current_time gen_random_uuid get_current_time
    localtime localtimestamp random today uuid uuidv4 uuidv7
""")

FLOAT_SUMS = _names("sum avg mean product")
GIVE_FLOATS = _names("/ ** ^ cbrt cos epoch exp ln log log10 log2 pow power sin sqrt tan")
ORDER_SENSITIVE = _names("""
    any_value approx_quantile arbitrary arg_max arg_max_null arg_min arg_min_null argmax argmin array_agg corr
    covar_pop covar_samp favg first fsum geomean group_concat json_group_array json_group_object kahan_sum kurtosis
    last list listagg max_by min_by mode regr_avgx regr_avgy regr_intercept regr_r2 regr_slope sem skewness stddev
    stddev_pop stddev_samp string_agg sumkahan var_pop var_samp variance wavg weighted_avg
""")
AGGREGATES = (
    FLOAT_SUMS
    | ORDER_SENSITIVE
    | _names("""
    bit_and bit_or bit_xor bool_and bool_or count count_if count_star countif histogram max median min quantile
    quantile_cont quantile_disc
""")
)

TABLE_FUNCTIONS = _names("generate_series json_each json_tree range unnest")

JSON_SETS = {
    f"{type}_{name}": macro
    for type in ("json", "jsonb")
    for name, macro in (
        ("array_elements", "mx_json_elements"),
        ("array_elements_text", "mx_json_texts"),
        ("object_keys", "mx_json_keys"),
    )
}
"""PostgreSQL's functions that return rows, and the macro that gives those as a list."""

REWRITE_JSON = _names("""
    ->> array_to_json from_json from_json_strict json json_array json_contains json_deep_merge json_each
    json_extract json_extract_path json_extract_path_text json_extract_string json_group_array json_group_object
    json_insert json_merge_patch json_merge_patch_diff json_normalize json_object json_pretty json_quote json_remove
    json_replace json_set json_strip_nulls json_transform json_transform_strict json_tree json_value mx_to_jsonb
    row_to_json to_json
""")
"""These may read a document's fractions into doubles."""

FORBIDDEN = _names("""
    current_query current_setting currval get_block_size getenv getvariable json_serialize_plan nextval
    pg_get_constraintdef pg_get_viewdef setval write_log
""")
