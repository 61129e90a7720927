package bucket

import (
	"cmp"
	"context"
	"errors"
	"net/url"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/smithy-go/logging"
	"gocloud.dev/blob"
	"gocloud.dev/blob/s3blob"
)

func openS3(ctx context.Context, name string, query url.Values, c Credentials) (*blob.Bucket, error) {
	options := []func(*config.LoadOptions) error{
		config.WithRegion(query.Get("region")),
		config.WithDefaultRegion("us-east-1"),
		config.WithSharedConfigProfile(query.Get("profile")),
		config.WithLogger(logging.Nop{}),
	}
	switch {
	case (c.AccessKeyID == "") != (c.SecretAccessKey == ""):
		return nil, errors.New("credentials need both access_key_id and secret_access_key")
	case c.AccessKeyID != "":
		static := credentials.NewStaticCredentialsProvider(c.AccessKeyID, c.SecretAccessKey, c.SessionToken)
		options = append(options, config.WithCredentialsProvider(static))
	case query.Get("anonymous") == "true":
		options = append(options, config.WithCredentialsProvider(aws.AnonymousCredentials{}))
	}
	cfg, err := config.LoadDefaultConfig(ctx, options...)
	if err != nil {
		return nil, err
	}
	client := s3.NewFromConfig(cfg, func(o *s3.Options) {
		if endpoint := query.Get("endpoint"); endpoint != "" {
			o.BaseEndpoint = &endpoint
		}
		if o.BaseEndpoint != nil {
			// Compatible servers seldom have a host name for each bucket, and
			// many refuse the trailing checksums that Amazon's SDK adds.
			o.UsePathStyle = true
			o.RequestChecksumCalculation = aws.RequestChecksumCalculationWhenRequired
			o.ResponseChecksumValidation = aws.ResponseChecksumValidationWhenRequired
		}
		if style := cmp.Or(query.Get("path_style"), query.Get("use_path_style")); style != "" {
			o.UsePathStyle = style == "true"
		}
	})
	return s3blob.OpenBucket(ctx, client, name, &s3blob.Options{
		RequestChecksumCalculation: client.Options().RequestChecksumCalculation,
	})
}
