// This task's rows of the option table; see config/option_rows.inc.

DQN_SECTION("Logged data")
DQN_OPTION(String, data, "", accept_data_file(),
           "A table of logged decisions, or a directory of them: for offline RL, or with an env as "
           "demonstrations. It may be repeated")
DQN_OPTION(String, data_columns, "", mark_data_format(accept_any()),
           "Columns by name or number, such as episode=Customer,reward=5,ignore=next_*; the roles "
           "are episode, action, reward, terminated, truncated, step, time, propensity, "
           "observation, category, next_observation, mask and ignore")
DQN_OPTION(String, data_dates, "auto",
           mark_data_format(accept_choices("auto day-first month-first year-first")),
           "The order of dates such as 01/02/24")
DQN_OPTION(String, data_decimal, "auto", mark_data_format(accept_choices("auto point comma")),
           "The decimal mark")
DQN_OPTION(String, data_encoding, "utf-8",
           mark_data_format(accept_choices("utf-8 utf-16 windows-1252 latin-1")),
           "The file's encoding")
DQN_REQUIRES("data_columns data_dates data_decimal data_encoding", !options.data.empty(), "data")
DQN_REQUIRES(
    "envs capacity warmup replay priority_alpha priority_beta epsilon_start epsilon_end "
    "epsilon_schedule epsilon_decay epsilon_repeat",
    !is_offline(options), "an env to interact with")
