-- What the readers' scripts share.

CREATE MACRO says_died(text) AS
    regexp_matches(text, '(?i)(^|[^a-z])(died|exp|expired|deceased|dead|death|morgue|verstorben)([^a-z]|$)')
    AND NOT regexp_matches(text, '(?i)(^|[^a-z])(alive|not|non)([^a-z]|$)');

-- Whether one of the study's patterns, if it has any, matches.
CREATE MACRO listed_in(text, patterns) AS getvariable(patterns) <> '' AND matches(text, patterns);
