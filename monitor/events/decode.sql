-- What fields.py found, one row a record, to the columns of batch.py, in the same order.
WITH named AS (
    SELECT
        *,
        coalesce(experiment, CASE WHEN kind = 'impression' THEN {default_experiment} END) AS name,
        try_cast(amount AS DOUBLE) / coalesce(units, 1) AS money
    FROM ({fields})
),
judged AS (
    SELECT
        *,
        CASE
            WHEN fault IS NOT NULL THEN fault
            WHEN kind IS NULL THEN if(type IS NULL, 'type is missing', 'type is a list or an object')
            WHEN kind = 'other'
                THEN coalesce(left_out, 'type ' || to_json(left(type, 40)) || ' is not counted')
            WHEN flaw IS NOT NULL THEN flaw
            WHEN contains(name, chr(0)) THEN 'experiment holds a NUL character'
            WHEN user_id IS NULL THEN 'user_id is missing'
            WHEN timestamp IS NULL THEN 'timestamp is missing'
            WHEN stamped IS NULL OR stamped < 0 THEN
                CASE
                    WHEN strlen(timestamp) <= 10 AND timestamp GLOB '[0-9]*[-/.]*[-/.]*[0-9]'
                    THEN 'timestamp is a date without a time'
                    ELSE 'timestamp is not ISO 8601, an epoch time or in date_format'
                END
            WHEN stamped > received + {max_ahead}
                THEN 'timestamp is over 10 minutes after the event was received'
            WHEN strlen(user_id) > {max_id} OR strlen(event_id) > {max_id}
                OR strlen(refund_of) > {max_id} OR strlen(arm) > {max_id}
                OR strlen(experiment) > {max_id} OR strlen(currency) > {max_id}
                THEN 'an id or name is longer than {max_id} bytes'
            WHEN kind = 'impression' THEN
                CASE
                    WHEN arm IS NULL THEN 'arm is missing'
                    WHEN name IS NULL THEN 'experiment is missing'
                    WHEN NOT starts_with(covariates, '{{') THEN 'covariates is not an object'
                    -- Each takes at least five bytes, so a short object needs no parse.
                    WHEN strlen(covariates) < 5 * {max_covariates} THEN NULL
                    WHEN try(len(json_keys(covariates))) > {max_covariates}
                        THEN 'there are over {max_covariates} covariates'
                END
            WHEN kind = 'refund' THEN CASE WHEN refund_of IS NULL THEN 'refund_of is missing' END
            WHEN amount IS NULL THEN NULL
            WHEN money IS NULL OR NOT isfinite(money) THEN 'amount is not a number'
            WHEN money < 0 THEN 'amount is negative'
            WHEN money > 1e12 THEN 'amount is over a trillion'
            WHEN units IS NOT NULL AND try_cast(amount AS DOUBLE) % 1 != 0
                THEN 'amount has decimals, which its amount_unit rules out'
        END AS reason
    FROM named
)
SELECT
    kind AS type,
    CASE WHEN strlen(name) <= {max_id} AND NOT contains(name, chr(0)) THEN name END AS experiment,
    -- A rejected donation keeps its user, who may be a donor that the counts miss.
    -- An accent is the same whether or not it is a character of its own.
    CASE WHEN reason IS NULL OR (kind = 'donation' AND strlen(user_id) <= {max_id})
        THEN nfc_normalize(user_id) END AS user_id,
    CASE WHEN reason IS NULL AND kind = 'impression' THEN nfc_normalize(arm) END AS arm,
    CASE WHEN reason IS NULL OR stamped BETWEEN 0 AND received THEN stamped END AS stamped,
    received,
    CASE WHEN reason IS NULL THEN event_id END AS event_id,
    CASE WHEN reason IS NULL AND kind != 'impression' AND abs(money) <= 1e12 THEN money END
        AS amount,
    CASE WHEN reason IS NULL AND kind = 'donation' THEN nullif(upper(trim(currency)), '') END
        AS currency,
    CASE WHEN reason IS NULL AND kind = 'refund' THEN refund_of END AS refund_of,
    CASE WHEN reason IS NULL AND kind = 'impression' AND {keep_covariates} THEN covariates END
        AS covariates,
    reason
FROM judged
