package starter

import (
	"net/url"
	"strings"

	"github.com/waybill/waybill/internal/config"
)

// setCredentials takes a warehouse's key from the environment, since it does
// not fit in a URL.
func (d *draft) setCredentials(o Options) error {
	u, err := url.Parse(o.Source)
	hasPassword := false
	if err == nil {
		_, hasPassword = u.User.Password()
	}
	switch {
	case d.Vendor == config.Snowflake && err == nil && !hasPassword:
		if !d.credential(o, "private_key", "SNOWFLAKE_PRIVATE_KEY", "the content of the user's key file") {
			return usagef(`give the user's key first: export SNOWFLAKE_PRIVATE_KEY="$(cat rsa_key.p8)", and SNOWFLAKE_PASSPHRASE if it is encrypted`)
		}
		d.credential(o, "passphrase", "SNOWFLAKE_PASSPHRASE", "the passphrase of that key")
	case d.Vendor == config.BigQuery && !strings.Contains(o.Source, "default_credentials=true"):
		if !d.credential(o, "service_account_json", "BIGQUERY_SERVICE_ACCOUNT_JSON", "the content of the service account's key file") {
			return usagef(`give a service account's key first: export BIGQUERY_SERVICE_ACCOUNT_JSON="$(cat key.json)"; or end the URL with ?default_credentials=true`)
		}
	}
	return nil
}

// credential adds a key of credentials if its variable is set, and says whether it is.
func (d *draft) credential(o Options, key, variable, meaning string) bool {
	value, _ := o.LookupEnv(variable)
	if value != "" {
		d.Variables = append(d.Variables, Variable{variable, meaning, value})
		d.Credentials = append(d.Credentials, key+": ${"+variable+"}")
	}
	return value != ""
}
