package credentials

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io"
	"net/http"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	awsconfig "github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/smithy-go"
	"github.com/aws/smithy-go/logging"
)

// AWS returns credentials from the SDK's default chain: variables, shared
// files, web identity, an ECS task role or an instance role.
func AWS(region string) *Source[aws.Credentials] {
	return &Source[aws.Credentials]{fetch: func(ctx context.Context) (found aws.Credentials, _ time.Time, err error) {
		// Loading anew each time rereads the shared files, and leaves the caching to Source.
		chain, err := awsconfig.LoadDefaultConfig(ctx, awsconfig.WithDefaultRegion(region), awsconfig.WithLogger(logging.Nop{}))
		if err == nil {
			found, err = chain.Credentials.Retrieve(ctx)
		}
		if err == nil {
			return found, found.Expires, nil
		}
		// The SDK's own text is not shown: it can quote what a credential process printed.
		cause, _ := describe(err, "")
		if refusal, ok := errors.AsType[smithy.APIError](err); ok {
			cause = "AWS answered " + refusal.ErrorCode()
		} else if cause == "" {
			cause = "none were found"
		}
		return found, time.Time{}, &LoginError{
			Cause: "no AWS credentials: " + cause,
			Fix:   "give the task, pod or instance a role, or set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY",
		}
	}}
}

// sigV4 returns a function that signs a request, which must not change afterwards.
func sigV4(service, region string) func(*http.Request, aws.Credentials) error {
	signer := v4.NewSigner()
	return func(req *http.Request, key aws.Credentials) error {
		hash := sha256.New()
		if req.GetBody != nil {
			body, err := req.GetBody()
			if err != nil {
				return err
			}
			defer body.Close()
			if _, err := io.Copy(hash, body); err != nil {
				return err
			}
		}
		req.URL = new(*req.URL) // the signer rewrites the query, and callers share the URL
		return signer.SignHTTP(req.Context(), key, req, hex.EncodeToString(hash.Sum(nil)), service, region, time.Now())
	}
}
